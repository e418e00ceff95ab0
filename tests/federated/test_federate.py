"""Whole federations, with the clients in this process."""

import json
import shutil

import pytest
import torch

from cityguard_ray.data.imaging.pixels import ImageCache
from cityguard_ray.data.load import load_data
from cityguard_ray.errors import CityGuardError, ConflictError, InputError
from cityguard_ray.federated.local.inputs import SiteInputs
from cityguard_ray.federated.transport.messages import Message
from cityguard_ray.gallery.config import Policy
from cityguard_ray.library.gallery import create_gallery
from cityguard_ray.model.folder import load_model
from cityguard_ray.reports.rounds import read_rounds
from tests.federated.conftest import fingerprint, history, site_states


def test_a_federation_learns_and_its_model_is_an_ordinary_one(run, sites, cli, tmp_path):
    result = run({"rounds": 5, "sampler.steps": 4}, target=sites[3])
    rounds = history(result)["rounds"]
    for site in ("north", "south", "east"):
        first, last = (each["losses"][site] for each in (rounds[0], rounds[-1]))
        assert last["identity"] < first["identity"] and last["alignment"] < first["alignment"]
    scores = cli("evaluate", sites[3], "--model", result.model)
    assert (scores["rank1"], scores["mAP"]) == pytest.approx((result.rank1, result.mAP))
    model = load_model(result.model)
    assert model.dims == sorted(model.card.scores) == [8, 32] and model.network.centres.any()
    gallery = create_gallery(tmp_path / "gallery", result.model, Policy(epsilon=20))
    assert gallery.config.fingerprint == model.fingerprint
    assert gallery.config.record_scores, "the sites' histograms give it a match threshold"

    report = read_rounds(tmp_path / "run")
    convergence, traffic = report.figures().values()
    losses, held_out = (axes.lines[0].get_xdata() for axes in convergence.axes)
    assert (list(losses), list(held_out)) == ([1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5])
    assert traffic.axes[0].patches[0].get_height() == rounds[0]["bytes_up"] / 1e6


def test_nothing_of_a_sites_own_leaves_it(run, sites, tamper, tmp_path):
    sent = []
    tamper(lambda site, request, answer: sent.append((site, answer)) or answer)
    result = run({"protocol": "III", "loss.auxiliary_weight": 0.1})
    assert set(result.runs[0].scores) == {"north", "south", "east"}

    log = [json.loads(line) for line in (tmp_path / "run/messages.jsonl").read_text().splitlines()]
    assert [(e["site"], e["bytes_up"]) for e in log] == [(site, len(m)) for site, m in sent]
    everything = b"".join(payload for _, payload in sent)
    for text in ("secret", str(sites[0].parent), "north"):
        assert text.encode() not in everything
    rows = load_data(sites[0]).split("train")
    assert not any(
        image.tobytes()[:48] in everything for image in ImageCache(rows, (32, 16), 0)[[0, 9]]
    )
    state = site_states(result, "north")[-1]
    assert state["extension.projection"][0].numpy().tobytes() in everything  # The search works.
    for name in ("prototypes", "extension.prompts", "extension.anchors", "auxiliary.1.weight"):
        assert not any(row.numpy().tobytes() in everything for row in state[name])

    # No tensor has a shape that could hold a row for each person or image.
    shapes = {
        f"weights/{name}": t.shape
        for name, t in load_model(result.model).network.state_dict().items()
    }
    shapes |= {"projection": (24, 32), "mean": (32,), "moment": (32, 32)}
    shapes |= {"histograms/8": (2, 400), "histograms/32": (2, 400)}
    templates = {}
    for site, payload in sent:
        tensors = Message.decode(payload).tensors()
        if "templates" in tensors:
            templates[site] = tensors.pop("templates").shape
        assert all(tensor.shape == shapes[name] for name, tensor in tensors.items())
    # Of four cameras each, the smaller sites have some that saw too few people.
    assert templates == {"north": (4, 6), "south": (1, 6), "east": (1, 6)}
    with pytest.raises(ValueError, match="anchors"):
        Message(step="train", anchors=state["extension.anchors"])


def test_a_failure_leaves_as_a_code_and_its_text_stays_at_the_site(run, monkeypatch, tmp_path):
    def fail(self):
        raise RuntimeError("secret-file-3.jpg")

    monkeypatch.setattr(SiteInputs, "templates", fail)
    with pytest.raises(CityGuardError, match=r"'north' failed.*site\.log") as error:
        run({"method": "styles"})
    assert "secret" not in str(error.value) + (tmp_path / "run/messages.jsonl").read_text()
    assert "secret-file-3.jpg" in (tmp_path / "run/sites/north/site.log").read_text()


@pytest.mark.parametrize("dynamic", [False, True])
def test_anchors_move_after_their_phase_only_in_the_dynamic_ablation(run, dynamic, tmp_path):
    result = run({"anchors.dynamic": dynamic})
    (cached,) = (torch.load(file) for file in (tmp_path / "run/sites/north").glob("anchors-*"))
    before, after = site_states(result, "north")
    for name in ("anchors", "prompts"):
        assert torch.equal(after[f"extension.{name}"], cached[name]) != dynamic
    assert not torch.equal(before["extension.projection"], after["extension.projection"])


@pytest.mark.parametrize(
    "changes",
    [
        {"anchors.dynamic": True, "cameras.noise": 0.3, "loss.act.enabled": True, "epochs": 2},
        {"method": "scaffold", "optimizer.name": "sgd"},
        {"method": "moon"},
    ],
    ids=["co-evo", "scaffold", "moon"],
)
def test_a_killed_and_resumed_federation_ends_as_an_unbroken_one(run, sites, interrupted, changes):
    unbroken, resumed = run(changes, data=sites[:2]), interrupted(changes, 2, data=sites[:2])
    assert fingerprint(resumed) == fingerprint(unbroken)
    assert history(resumed)["validation"] == history(unbroken)["validation"]


@pytest.mark.parametrize("bank", ["local", "random"])
def test_only_the_global_bank_makes_sites_send_templates(run, sites, bank):
    result = run({"method": "styles", "styles.bank": bank, "rounds": 1}, data=sites[:2])
    assert "templates" not in (result.model.parent / "messages.jsonl").read_text()


def test_a_protocol_runs_each_of_its_federations(run, sites, tmp_path):
    result = run({"method": "fedpav", "protocol": "I", "rounds": 1}, data=sites[:2])
    assert [(each.sites, *each.scores) for each in result.runs] == [
        (["south"], "north"),
        (["north"], "south"),
    ]
    assert result.model is None and result.runs[0].model == tmp_path / "run/to-north/model"
    maps = [scores["mAP"] for each in result.runs for scores in each.scores.values()]
    assert result.mAP == pytest.approx(sum(maps) / 2)


def test_private_templates_are_drawn_once_for_a_site(run, sites, tamper, tmp_path):
    sent = []
    tamper(lambda site, request, answer: sent.append(Message.decode(answer).templates) or answer)
    private = {"method": "styles", "rounds": 1, "styles.epsilon": 1}
    for out, state in (("a", "one"), ("b", "one"), ("c", "other")):
        run(private, out, sites[:1], site_state=tmp_path / state)
    first, again, fresh = (templates for templates in sent if templates is not None)
    assert torch.equal(first, again) and not torch.equal(first, fresh)


def poisoned(answer):
    message = Message.decode(answer)
    next(iter(message.weights.values())).view(-1)[0] = torch.nan
    return message.encode()


def test_a_late_or_non_finite_update_is_left_out_and_the_run_says_so(run, tamper, tmp_path):
    results, lines = {}, []
    for problem, spoil in {"non-finite": poisoned, "timed out": lambda _: "timed out"}.items():
        tamper(lambda s, r, a, spoil=spoil: spoil(a) if (s, r.round) == ("south", 3) else a)
        results[problem] = run({"method": "fedpav", "rounds": 4}, problem, on_progress=lines.append)
        assert results[problem].runs[0].left_out == [
            {"round": 3, "site": "south", "problem": problem}
        ]
        assert (
            f"south was left out of 1 round(s): {problem}"
            in read_rounds(tmp_path / problem).findings()[1]
        )
    assert fingerprint(results["non-finite"]) == fingerprint(results["timed out"])
    assert "Site 'south' timed out. It is left out of round 3." in [line.stage for line in lines]
    (last,) = (tmp_path / "timed out/sites/south").glob("*/round-4.pt")
    assert torch.load(last)["optimizer"]["state"][0]["step"] == 3 * 2  # Round 3 was undone.


def test_a_round_without_a_quorum_stops_the_run_and_a_lower_one_resumes_it(run, tamper):
    tamper(
        lambda site, request, answer: "died" if site != "east" and request.round == 2 else answer
    )
    with pytest.raises(CityGuardError, match="round 2 has 1 of the 2 sites"):
        run({"method": "fedpav"})
    result = run({"method": "fedpav", "quorum": 1}, resume=True)
    assert [len(each["losses"]) for each in history(result)["rounds"]] == [3, 1, 3]


def test_a_site_whose_loss_diverges_sends_no_weights(run, tmp_path):
    with pytest.raises(CityGuardError, match="'north' had non-finite weights"):
        run({"method": "fedpav", "optimizer.lr": 1e30, "optimizer.name": "sgd"})
    last = (tmp_path / "run/messages.jsonl").read_text().splitlines()[-1]
    assert json.loads(last)["tensors"] == {}


def test_unusable_sites_are_refused_before_training_and_leave_the_folder_free(run, sites, tmp_path):
    broken = shutil.copytree(sites[1], tmp_path / "broken")
    for file in broken.glob("*.jpg"):
        file.write_bytes(b"not a picture")
    (tmp_path / "empty").mkdir()
    for site in (broken, tmp_path / "empty", tmp_path / "absent"):
        with pytest.raises(InputError, match=f"'{site.name}' has no usable"):
            run(data=[sites[0], site])
    with pytest.raises(InputError, match="'south' holds images of the target"):
        run(target=shutil.copytree(sites[1], tmp_path / "copy"))
    with pytest.raises(InputError, match="can be read"):
        run(target=broken)
    with pytest.raises(InputError, match="cannot write its state"):
        run(site_state=sites[0] / "manifest.csv")
    with pytest.raises(InputError, match="cannot load the towers"):
        run({"anchors.towers.clip": "no-such-model"})
    assert '"train"' not in (tmp_path / "run/messages.jsonl").read_text()
    assert run({"method": "fedpav", "rounds": 1}).model.is_dir()


def test_a_run_is_never_replaced_or_resumed_as_another(run, sites, tamper, tmp_path):
    data, fedpav = [shutil.copytree(sites[0], tmp_path / "north")], {"method": "fedpav"}
    tamper(lambda site, request, answer: "died" if request.round == 2 else answer)
    with pytest.raises(CityGuardError, match="died"):
        run(fedpav, data=data)
    with pytest.raises(ConflictError, match="`resume=True`"):
        run(fedpav, data=data)
    with pytest.raises(ConflictError, match="already exists"):
        run(fedpav, "north")
    with pytest.raises(ConflictError, match="'method', 'sites' changed"):
        run(resume=True)
    with pytest.raises(InputError, match="lost its state"):
        run(fedpav, data=data, resume=True, site_state=tmp_path / "elsewhere")
    manifest = load_data(data[0]).split("train")
    manifest.source(0)[0].unlink()
    with pytest.raises(InputError, match="other data"):
        run(fedpav, data=data, resume=True)
