import copy
import shutil
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist

from cityguard_ray.data.load import load_data
from cityguard_ray.errors import ConflictError, InputError
from cityguard_ray.evaluation.retrieval import evaluate, scored_rows
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import Model, load_model
from cityguard_ray.runtime import cluster
from cityguard_ray.training.fit import fit
from cityguard_ray.training.loop import DivergedError, Loop
from cityguard_ray.training.plan import make_plan, plan_for
from cityguard_ray.training.runs.run_folder import RunFolder
from tests.builders import tiny_config, write_images

CPU = torch.device("cpu")


def test_training_clearly_helps_and_the_city_stays_unsolved(encoder, city, city_folder):
    plan = make_plan([city_folder], tiny_config())
    before, after = (
        evaluate(each.embed(scored_rows(city))).scores.means()["mAP"]
        for each in (Encoder(Model(plan.network(), plan.card), CPU), encoder)
    )
    assert before + 0.2 < after < 1


def test_a_resumed_run_ends_as_an_unbroken_one(city_folder):
    plan, states = make_plan([city_folder], tiny_config({"epochs": 3, "adversarial": 0.25})), []
    unbroken = fit(plan, CPU, on_epoch=lambda state: states.append(copy.deepcopy(state)))
    resumed = fit(plan, CPU, resume_from=states[0])
    torch.testing.assert_close(
        resumed.model.network.state_dict(), unbroken.model.network.state_dict(), rtol=0, atol=0
    )
    assert [e["losses"] for e in resumed.epochs] == [e["losses"] for e in unbroken.epochs]


def ddp_worker(rank, plan, folder):
    dist.init_process_group("gloo", f"file://{folder}/group", world_size=2, rank=rank)
    torch.set_num_threads(1)
    loop, seen = Loop(plan.network(), plan.train, plan.config, CPU), []
    loop.learner.register_forward_pre_hook(lambda _, given: seen.append(given[0].labels))
    for epoch in range(2):
        loop.run_epoch(epoch)
    torch.save({"state": loop.learner.state_dict(), "seen": seen}, folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_two_workers_stay_in_step_and_see_different_identities(city_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", cluster.LOOPBACK)
    plan = make_plan([city_folder], tiny_config({"workers": 2, "model.camera_attention.top_k": 2}))
    torch.multiprocessing.spawn(ddp_worker, (plan, tmp_path), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first["state"], second["state"], rtol=0, atol=0)
    assert not torch.equal(first["state"]["network.neck.weight"], plan.weights["neck.weight"])
    assert len(first["seen"]) == 6
    for ours, theirs in zip(first["seen"], second["seen"], strict=True):
        assert not torch.isin(ours, theirs).any()


def test_a_nan_loss_stops_the_run_and_every_checkpoint_is_good(city_folder):
    states = []

    def poison(state):
        states.append(copy.deepcopy(state))
        state["loop"]["learner"]["prototypes"].fill_(torch.nan)

    with pytest.raises(DivergedError, match="checkpoint of epoch 1 is kept"):
        fit(make_plan([city_folder], tiny_config()), CPU, on_epoch=poison)
    (state,) = states
    assert all(tensor.isfinite().all() for tensor in state["loop"]["learner"].values())


@pytest.mark.parametrize(
    "changes",
    [
        {"loss.act.enabled": False, "loss.transport.weight": 0, "model.dim": None},
        {"precision": "bfloat16"},
        {"epochs": 0},
    ],
)
def test_two_people_in_one_camera_are_enough_to_train(changes, tmp_path):
    write_images(
        tmp_path, *(f"bounding_box_train/{name}.jpg" for name in ("1_c1_1", "1_c1_2", "2_c1_1"))
    )
    model = fit(make_plan([tmp_path], tiny_config(changes)), CPU).model
    assert Encoder(model, CPU).embed(load_data(tmp_path)).vectors.std(axis=0).max() > 0
    assert not model.card.scores


def test_one_identity_is_refused(tmp_path):
    write_images(tmp_path, "bounding_box_train/1_c1_1.jpg", "bounding_box_train/1_c2_1.jpg")
    with pytest.raises(InputError, match="at least two identities"):
        make_plan([tmp_path], tiny_config())


def test_adapting_keeps_the_weights_and_the_tokens_of_shared_cameras(model_folder, city):
    parent, site = load_model(model_folder), replace(city.split("train"), camera_map=None)
    site = site.with_text(
        "camera", ["cam04" if c == "cam04" else "new" for c in site.text("camera")]
    )
    plan = plan_for(site, tiny_config(), start_from=parent)
    old = parent.network.state_dict()
    assert torch.equal(plan.weights["projection.1.weight"], old["projection.1.weight"])
    assert torch.equal(
        plan.weights["camera_attention.tokens"], old["camera_attention.tokens"][[3, 4, 4]]
    )
    assert fit(plan, CPU).model.card.cameras == ("cam04", "new")


def test_two_sets_train_together_and_each_finds_its_own_cameras(city_folder, city, tmp_path):
    other = shutil.copytree(city_folder, tmp_path / "town")
    model = fit(make_plan([city_folder, other], tiny_config({"epochs": 1})), CPU).model
    assert len(model.card.cameras) == 8
    assert set(Encoder(model, CPU).camera_names(city)) == set(model.card.cameras[:4])


def test_a_run_is_never_overwritten_or_resumed_with_other_settings(city_folder, tmp_path):
    run, plan = RunFolder(tmp_path / "run"), make_plan([city_folder], tiny_config())
    with (
        run.claim(plan),
        pytest.raises(ConflictError, match="Another process"),
        run.claim(plan),
    ):
        pass
    with pytest.raises(ConflictError, match="`resume=True`"):
        run.require_usable(resume=False)
    for cause, changed in (
        ("'epochs' changed", replace(plan, config=tiny_config({"epochs": 9}))),
        ("'the training data' changed", replace(plan, train=plan.train.take(range(50)))),
    ):
        with pytest.raises(ConflictError, match=cause), run.claim(changed):
            pass


@pytest.mark.parametrize("validation", [0.06, 0])
def test_recalibrating_without_training_keeps_a_threshold(validation, city_folder, model_folder):
    config = tiny_config({"epochs": 0, "validation": validation})
    plan = make_plan([city_folder], config, start_from=load_model(model_folder))
    model = fit(plan, torch.device("cpu")).model
    assert sorted(model.card.scores) == model.dims


def test_a_run_that_can_fit_no_threshold_says_so(city_folder):
    plan, said = make_plan([city_folder], tiny_config({"epochs": 1, "validation": 0})), []
    assert not fit(plan, torch.device("cpu"), on_progress=said.append).model.card.scores
    assert "has no threshold" in said[-1].stage
