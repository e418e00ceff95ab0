"""A site that sends scaled noise, and one whose labels are shuffled."""

import pytest
import torch

from benchmarks.federation.subsets import derived, with_shuffled_labels
from cityguard_ray.errors import InputError
from cityguard_ray.federated.aggregation import outliers, trimmed_mean
from cityguard_ray.federated.transport.messages import Broadcast, Message
from cityguard_ray.model.folder import load_model
from tests.federated.conftest import fingerprint

FEDPAV = {"method": "fedpav", "rounds": 1}


def test_the_trimmed_mean_drops_each_values_extremes():
    rows = torch.tensor([[1.0, 9], [2, -50], [100, 3], [6, 5]])
    assert trimmed_mean(list(rows), 1).tolist() == [4, 4]


@pytest.mark.parametrize(
    ("changes", "steps", "refused"),
    [
        ([1, 2, 4], [1, 1, 1], ""),
        ([1, 2, 11], [1, 1, 1], "c"),
        ([1, 2, 11], [1, 1, 3], ""),
        ([0, 1, 2], [1, 1, 1], "a"),
        ([1, 1, 1, 50, 50], [1] * 5, "de"),
        ([1, 100], [1, 1], ""),
    ],
)
def test_an_outlier_is_far_from_most_others_for_its_steps(changes, steps, refused):
    shared, sites = Broadcast(weights={"w": torch.tensor([100.0])}), "abcde"[: len(changes)]
    updates = {
        site: Message(step="train", weights={"w": torch.tensor([100.0 + change])})
        for site, change in zip(sites, changes, strict=True)
    }
    assert outliers(shared, updates, dict(zip(sites, steps, strict=True)), 5) == list(refused)


def noisy(part, scale):
    def spoil(site, request, answer):
        if (site, request.step) != ("south", "train"):
            return answer
        message = Message.decode(answer)
        for name, tensor in message.weights.items():
            if part in name:
                tensor += scale * torch.randn_like(tensor)
        return message.encode()

    return spoil


def weights(result):
    return dict(load_model(result.model).network.named_parameters())


def distance(one, other):
    return sum((one[name] - other[name]).square().sum().item() for name in one) ** 0.5


def test_scaled_noise_is_refused_or_else_trimmed_away(run, tamper):
    honest = run(FEDPAV, "honest")
    assert not honest.runs[0].left_out
    tamper(lambda site, r, answer: "died" if (site, r.step) == ("south", "train") else answer)
    absent = run(FEDPAV, "absent")
    for part, scale in {"running_mean": 100, "weight": 1}.items():
        tamper(noisy(part, scale))
        guarded = run(FEDPAV, part)
        assert guarded.runs[0].left_out == [{"round": 1, "site": "south", "problem": "outlier"}]
        assert fingerprint(guarded) == fingerprint(absent)
    unguarded = FEDPAV | {"aggregation.limit": None}
    averaged, trimmed = run(unguarded, "mean"), run(unguarded | {"aggregation.trim": 1}, "trimmed")
    harm = [distance(weights(each), weights(honest)) for each in (trimmed, averaged)]
    assert harm[0] < harm[1] / 50
    with pytest.raises(InputError, match="would drop all 3"):
        run({"aggregation.trim": 2})


def test_shuffled_labels_pass_the_size_check_but_not_beyond_the_honest_range(
    run, sites, tamper, model_folder, tmp_path
):
    data, sent = [derived(sites[0], tmp_path, with_shuffled_labels), *sites[1:3]], {}

    def keep(site, request, answer):
        if request.step == "train":
            sent[site] = Message.decode(answer).weights
        return answer

    def share_beyond_the_honest(trim):
        result = run(FEDPAV | {"aggregation.trim": trim}, str(trim), data, start_from=model_folder)
        assert not result.runs[0].left_out
        name = "projection.1.weight"
        low, high = torch.stack([sent["south"][name], sent["east"][name]]).aminmax(dim=0)
        return ((weights(result)[name] < low) | (weights(result)[name] > high)).float().mean()

    tamper(keep)
    assert share_beyond_the_honest(0) > 0.2
    assert share_beyond_the_honest(1) == 0
