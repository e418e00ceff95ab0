"""The process of one part: its name and a scratch folder are the arguments."""

import sys
from pathlib import Path

from benchmarks.gpu import inference, training
from benchmarks.gpu.bench import Bench
from cityguard_ray.model.precision import default_device

if __name__ == "__main__":
    name, scratch = sys.argv[1:]
    bench = Bench(default_device(), Path(scratch))
    print(bench.hardware, end="\n\n")
    {
        "waiting": training.waiting,
        "training": training.rates,
        "embedding": inference.embedding,
        "search": inference.search,
        "compile": training.compiled,
    }[name](bench)
