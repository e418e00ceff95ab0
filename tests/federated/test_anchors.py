import json
import math

import pytest
import torch
import torch.nn.functional as F

from cityguard_ray.federated.methods import anchors
from cityguard_ray.federated.methods.towers import TowerConfig, load_towers
from cityguard_ray.model.downloads import WeightsUnavailableError
from tests.builders import manifest_of
from tests.federated.conftest import TINY_CLIP


def test_the_three_losses_on_a_batch_worked_by_hand():
    logits = torch.tensor([[4.0, 1.0], [2.0, 2.0], [2.0, 3.0]]).log()
    labels = torch.tensor([0, 0, 1])
    assert anchors.image_to_text_loss(logits, labels) == pytest.approx(
        -math.log(4 / 5 * 2 / 4 * 3 / 5)
    )
    assert anchors.text_to_image_loss(logits, labels) == pytest.approx(
        -math.log(4 / 8 * 2 / 8) / 2 - math.log(3 / 6)
    )
    apart, together = torch.tensor([0, 1, 0]), torch.tensor([0, 0, 1])
    assert anchors.cross_camera_loss(logits, labels, apart) == pytest.approx(2 * math.log(2) ** 2)
    assert anchors.cross_camera_loss(logits, labels, together) == 0


def test_alignment_is_a_softmax_over_all_of_the_sites_anchors():
    loss = anchors.alignment_loss(torch.tensor([[3.0, 0, 0]]), torch.eye(3), torch.tensor([0]), 0.5)
    assert loss == pytest.approx(-math.log(math.e**2 / (math.e**2 + 2)))


def test_prompts_learn_their_people_and_consistency_takes_out_the_camera():
    labels, cameras = torch.arange(6).repeat_interleave(2), torch.arange(2).repeat(6)
    features = torch.cat([F.one_hot(labels) * (1 + cameras[:, None]), cameras[:, None]], 1).float()
    manifest = manifest_of(identity=list(map(str, labels.tolist())), camera=list("ab") * 6)

    def gap_between_cameras(consistency):
        config = anchors.AnchorConfig(lr=0.01, consistency=consistency)
        first = anchors.first_prompts(6, 7, 4, seed=0)
        _, found = anchors.learn_prompts(
            first, lambda prompts: prompts.sum(dim=1), features, manifest, config, 0, range(60)
        )
        cosines = F.normalize(features) @ found.T
        assert cosines.argmax(dim=1).tolist() == labels.tolist()
        return cosines.gather(1, labels[:, None]).view(6, 2).diff().abs().mean()

    assert gap_between_cameras(1.0) < gap_between_cameras(0.0) / 2


@pytest.mark.parametrize("words", ["red", "tall young red haired"])
def test_prompts_pass_through_clip_as_real_words_would(tiny_clip, words):
    import open_clip

    count = len(words.split())
    towers = load_towers(TowerConfig(clip=tiny_clip, height=32, width=16), count)
    prompt = towers.clip.token_embedding(open_clip.tokenize(words)[:, 1 : 1 + count])
    expected = towers.clip.encode_text(open_clip.tokenize(f"a photo of a {words} person."))
    torch.testing.assert_close(towers.embed_prompts(prompt), expected)
    assert towers.embed_images(torch.rand(2, 3, 32, 16)).shape == (2, towers.dim)
    assert not any(parameter.requires_grad for parameter in towers.parameters())


def test_towers_without_weights_are_refused_and_never_random(tmp_path):
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY_CLIP}))
    for config in (TowerConfig(clip=f"local-dir:{tmp_path}"), TowerConfig(weights="no-such-file")):
        with pytest.raises(WeightsUnavailableError):
            load_towers(config, 4)


@pytest.mark.system
def test_prompts_pass_through_the_stand_in_as_real_words_would(tmp_path):
    transformers = pytest.importorskip("transformers")
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "a",
        "photo",
        "of",
        "x",
        "red",
        "person",
        ".",
    ]
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    for part in (
        tokenizer,
        transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **shape)),
    ):
        part.save_pretrained(tmp_path / "text")
    transformers.Dinov2Model(transformers.Dinov2Config(**shape)).save_pretrained(tmp_path / "image")
    folders = {name: str(tmp_path / name) for name in ("image", "text")}
    towers = load_towers(TowerConfig(kind="stand-in", **folders), 2)
    sentence = tokenizer("a photo of a red red person.", return_tensors="pt")["input_ids"]
    prompt = towers.text.get_input_embeddings()(sentence[:, 5:7])
    expected = towers.text(sentence).last_hidden_state.mean(dim=1)
    torch.testing.assert_close(towers.embed_prompts(prompt), expected)
    assert towers.embed_images(torch.rand(2, 3, 56, 28)).shape == (2, 16)
