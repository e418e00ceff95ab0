import json
import shutil

import pytest

from cityguard_ray.errors import ConflictError, InputError
from cityguard_ray.model.folder import load_model, save_model


def test_a_model_survives_a_second_save_and_never_replaces_another(model_folder, tmp_path):
    model = load_model(model_folder)
    assert save_model(model, tmp_path / "copy").fingerprint == model.fingerprint
    assert sorted(p.name for p in (tmp_path / "copy").iterdir()) == [
        "model.json",
        "weights.safetensors",
    ]
    with pytest.raises(ConflictError):
        save_model(model, tmp_path / "copy")


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": 99}, "Upgrade"), ({"cameras": []}, "fingerprint")]
)
def test_an_edited_or_newer_card_is_refused(change, message, model_folder, tmp_path):
    card = shutil.copytree(model_folder, tmp_path / "model") / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_model(card.parent)


def test_truncated_weights_and_other_folders_are_refused(model_folder, tmp_path):
    with pytest.raises(InputError, match="not a model folder"):
        load_model(tmp_path)
    weights = shutil.copytree(model_folder, tmp_path / "copy") / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(InputError, match="damaged"):
        load_model(weights.parent)
