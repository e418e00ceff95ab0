import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import psutil
import pytest
import torch

from cityguard_ray.data.imaging import decoders, pixels
from cityguard_ray.data.load import load_data
from cityguard_ray.errors import InputError
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.step.loader import Loader
from tests.builders import tiny_config, write_images


def loader_of(manifest, cache_bytes=0):
    network = ReidNetwork(tiny_config().model, manifest.distinct("camera"), manifest.camera_map)
    loader = Loader(manifest, network, cache_bytes, torch.device("cpu"))
    loader.threads = 3
    return loader, network


def test_batches_beyond_the_cache_come_from_other_processes_in_order(city, monkeypatch):
    loader, network = loader_of(city, cache_bytes=100_000)
    draws = np.random.default_rng(0).integers(0, 100, (10, 8))
    alone = pixels.ImageCache(city, network.config.size, 0)[range(100)]
    monkeypatch.delattr(decoders, "decode")
    for rows, batch in zip(draws, loader.batches(iter(draws), 10), strict=True):
        assert np.array_equal(batch.images.numpy(), alone[rows])
        assert torch.equal(batch.bias, network.bias(city.text("camera")[rows].tolist()))
        assert batch.labels.tolist() == city.codes("identity")[rows].tolist()


def test_the_next_batches_are_decoded_during_a_step_and_no_more(city, monkeypatch):
    decoded, decode = threading.Semaphore(0), decoders.decode
    monkeypatch.setattr(decoders, "decode", lambda *given: decoded.release() or decode(*given))
    loader, before = loader_of(city, 1 << 30)[0], threading.active_count()
    with closing(loader.batches(iter(np.arange(50)[:, None]), 50)) as batches:
        next(batches)
        assert all(decoded.acquire(timeout=30) for _ in range(1 + loader.threads))
    assert not decoded.acquire(blocking=False)
    assert threading.active_count() <= before


def test_a_file_that_went_missing_is_named(tmp_path):
    loader, _ = loader_of(load_data(write_images(tmp_path, "a.jpg", "b.jpg")))
    (tmp_path / "b.jpg").unlink()
    with pytest.raises(InputError, match=r"^Cannot read .*b\.jpg: the file does not exist"):
        list(loader.batches(iter(np.arange(2)[:, None]), 2))


def test_decoders_end_with_a_parent_that_is_killed():
    script = (
        "from cityguard_ray.data.imaging.decoders import in_processes\n"
        "(decoder := in_processes(1))([('absent.jpg', None)], (2, 1))\n"
        "print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        parent.stdout.readline()
        assert psutil.Process(parent.pid).children()
        parent.kill()
        parent.wait()
        parent.communicate(timeout=30)  # The pipe stays open while any child lives.
