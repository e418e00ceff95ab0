"""What a CPU can show of a step's fitness for a GPU."""

import copy
from contextlib import nullcontext
from typing import get_args

import pytest
import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode

from cityguard_ray.model.backbones.config import BackboneConfig, BackboneName
from cityguard_ray.model.network import ModelConfig, ReidNetwork
from cityguard_ray.runtime import cluster
from cityguard_ray.training.loop import Loop, replicated
from cityguard_ray.training.plan import make_plan
from cityguard_ray.training.step import objective
from cityguard_ray.training.step.objective import Batch, Learner, LossConfig
from tests.builders import tiny_config

aten = torch.ops.aten


@pytest.fixture
def new_loop(city_folder):
    plan = make_plan([city_folder], tiny_config({"sampler.steps": 2}))

    def make(changes):
        config = plan.config.updated(changes)
        return Loop(plan.variant(config).network(), plan.train, config, torch.device("cpu"))

    return make


class Stalls(TorchDispatchMode):
    """The calls that would make a host wait for its GPU, or need a compiler there."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        from_host = op is aten.lift_fresh.default and args[0].ndim > 0  # torch.tensor([...])
        outer_product = op is aten.bmm.default and args[0].shape[2] == 1
        if op.overloadpacket in (aten.index, aten.index_put_):
            reads = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags}
        if reads or from_host or outer_product:
            self.found.append(op)
        return op(*args, **kwargs or {})


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.unique(),
        lambda x: x[x > 0],
        lambda x: bool(x.sum() > 0),
        lambda x: x.new_tensor([1, 2]),
        lambda x: torch.einsum("bk,bkw->bw", x[0], x.requires_grad_()).sum().backward(),
    ],
)
def test_each_kind_of_stall_is_noticed(call):
    values = torch.ones(2, 2, 2)
    with Stalls() as stalls:
        call(values)
    assert stalls.found


@pytest.mark.parametrize(
    "changes",
    [
        {"adversarial": 0.25, "loss.act.divergence": "relative"},
        {"model.camera_attention.top_k": 2, "optimizer.name": "sgd"},
    ],
)
def test_a_step_with_every_part_never_waits_for_the_device(new_loop, changes):
    loop = new_loop(changes | {"winograd": False, "precision": "float32"})
    first, second = loop.loader.batches(loop.sampler.epoch(0), 2)
    loop.step(first, 0.1)
    with Stalls() as stalls:
        terms = loop.step(second, 0.2)
    assert stalls.found == []
    assert {"transport", "tracks", "contrastive", "auxiliary"} < set(terms)


def test_a_step_needs_no_value_and_no_tensor_from_the_host(new_loop, monkeypatch):
    """The meta device has shapes only, and like a GPU it refuses tensors of another device."""
    monkeypatch.setattr(objective, "autocast", lambda *_: nullcontext())
    loop = new_loop({"winograd": False, "loss.transport.iterations": 1})
    loop.loader.device = torch.device("meta")
    loop.learner.to("meta")
    (batch,) = loop.loader.batches(loop.sampler.epoch(0), 1)
    assert all(term.is_meta for term in loop.step(batch, 0.1).values())
    assert loop.learner.prototypes.grad.is_meta


def test_a_run_resumes_into_float16_and_out_of_it(new_loop):
    small = {"sampler.identities": 2, "sampler.steps": 1, "winograd": False}
    full, half = (new_loop(small | {"precision": name}) for name in ("float32", "float16"))
    full.run_epoch(0)
    half.load_state_dict(copy.deepcopy(full.state_dict()))
    assert torch.equal(half.learner.prototypes, full.learner.prototypes)
    half.run_epoch(1)
    assert half.state_dict()["scaler"]["scale"] > 1
    full.load_state_dict(half.state_dict())


@pytest.mark.system
def test_a_compiled_backbone_takes_the_same_steps_under_the_same_names(new_loop):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    plain, compiled = (new_loop({"compile": on, "winograd": False}) for on in (False, True))
    with torch.compiler.set_stance(force_backend=backend):
        assert compiled.run_epoch(0) == pytest.approx(plain.run_epoch(0))
    assert len(graphs) == 1
    torch.testing.assert_close(compiled.learner.state_dict(), plain.learner.state_dict())


@pytest.fixture(scope="module")
def lone_group():
    with cluster.environment({"GLOO_SOCKET_IFNAME": cluster.LOOPBACK}):
        dist.init_process_group("gloo", store=dist.HashStore(), world_size=1, rank=0)
    yield
    dist.destroy_process_group()


@pytest.mark.system
@pytest.mark.parametrize("name", get_args(BackboneName))
def test_every_backbone_gets_through_a_step_under_ddp_without_fusion(name, lone_group):
    network = ReidNetwork(ModelConfig(backbone=BackboneConfig(name=name), height=64, width=32))
    learner = replicated(Learner(network, 2, LossConfig(), torch.float32))
    labels = torch.tensor([0, 1])
    batch = Batch(torch.rand(2, 3, 64, 32), labels, labels, network.bias(["", ""]), labels, labels)
    sum(learner(batch).values()).backward()
    assert sum(learner(batch).values()).isfinite()  # Here DDP finds that a gradient never came.
