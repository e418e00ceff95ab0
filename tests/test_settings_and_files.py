import pytest

from cityguard_ray.errors import ConflictError, InputError
from cityguard_ray.files import atomic, require_free
from cityguard_ray.settings import parse_overrides
from cityguard_ray.training.config import load_config, recipe_names


@pytest.mark.parametrize("name", recipe_names())
def test_every_recipe_loads(name):
    assert load_config(name).epochs > 0


def test_overrides_beat_the_file_and_the_file_beats_its_recipe(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("recipe: paper\r\nepochs: 3\r\noptimizer:\r\n\tlr: 1e-3\r\n", "utf-16")
    config = load_config(None, file, parse_overrides(["epochs=4"], seed=9, workers=None))
    assert (config.epochs, config.seed, config.optimizer.lr) == (4, 9, 0.001)
    assert config.model.backbone.name == "swin-t"


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("epoch=3", "Did you mean 'epochs'"),
        ("lr=1", "Did you mean 'optimizer.lr'"),
        ("optimizer.lr=.nan", "optimizer.lr"),
        ("model.backbone.name=vgg", "resnet18"),
        ("epochs", "name=value"),
    ],
)
def test_bad_settings_are_named(assignment, message):
    with pytest.raises(InputError, match=message):
        load_config(overrides=parse_overrides([assignment]))


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(tmp_path):
    target = tmp_path / "result"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(target) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(ConflictError):
        require_free(tmp_path)
    with pytest.raises(InputError, match="not a writable folder"):
        require_free(target / "below")
