"""Frozen-feature strategies: a first run beside Avalanche's SLDA, the gain from the cache, and 5,000 classes.

One thread, `resnet18.a1_in1k` at 112 px, and 1,200 training and 200 test images of Fashion-MNIST in five tasks.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from unittest import mock

import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.training.plugins import EvaluationPlugin
from avalanche.training.supervised import StreamingLDA
from common import create_row
from torch.utils.data import Subset
from torchvision.datasets import FashionMNIST
from user_data import compare_jobs, load_splits, time_job

import idsprites_nb as ids
from idsprites_nb.runs.spec import RunSpec

METHODS = ("ncm", "slda", "ranpac")
MANY_CLASSES = """
import resource, sys, numpy as np, idsprites_nb as ids
rng = np.random.default_rng(0)
means = rng.standard_normal((5000, 512), "float32")
labels = [np.arange(5000).repeat(count) for count in (4, 1)]
data = [(means[y] + rng.standard_normal((len(y), 512), "float32"), y) for y in labels]
benchmark = ids.Benchmark.from_datasets(*data, classes_per_task=2500)
for name in sys.argv[1:]:
    ids.Run(benchmark, name, device="cpu").fit(progress=False)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""


def run_ours(name: str, splits: list, backbone: torch.nn.Module, seed: int = 0) -> float:
    order = {} if seed else {"class_order": range(10)}
    benchmark = ids.Benchmark.from_datasets(*splits, seed=seed, **order)
    return ids.Run(benchmark, name, seed, backbone=backbone, device="cpu").fit(progress=False).metrics.accuracy.iloc[-1]


def run_peer(splits: list, backbone: torch.nn.Module) -> float:
    benchmark = nc_benchmark(*splits, 5, task_labels=False, fixed_class_order=list(range(10)))
    evaluator = EvaluationPlugin(accuracy_metrics(stream=True), loggers=[])
    settings = {"input_size": 512, "num_classes": 10, "train_mb_size": 32, "eval_mb_size": 32, "evaluator": evaluator}
    peer = StreamingLDA(slda_model=backbone, criterion=torch.nn.CrossEntropyLoss(), **settings)
    for index, experience in enumerate(benchmark.train_stream):
        peer.train(experience)
        metrics = peer.eval(benchmark.test_stream[: index + 1])
    return list(metrics.values())[-1]


def measure_cache(splits: list, backbone: torch.nn.Module) -> dict:
    "Compare with five times one seed of each method from pixels, since all seeds do the same work."
    ids.clear_cache()
    cached, _ = time_job(lambda: [run_ours(name, splits, backbone, seed) for name in METHODS for seed in range(5)])
    with mock.patch.object(RunSpec, "uses_feature_cache", False):
        uncached, _ = time_job(lambda: [run_ours(name, splits, backbone) for name in METHODS])
    return create_row(
        "three methods, five seeds, from an empty cache; the peer is us from pixels", "s", cached, 5 * uncached
    )


def run_benchmarks() -> Iterator[dict]:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    backbone = ids.load_backbone("resnet18.a1_in1k", frozen=True, size=112)
    splits = load_splits(FashionMNIST, 1200)
    with tempfile.TemporaryDirectory() as directory, mock.patch.dict(os.environ, IDSPRITES_CACHE=directory):
        run_ours("slda", [Subset(split, range(60)) for split in splits], backbone)  # imports and first calls
        jobs = {"a first run of SLDA": lambda: run_ours("slda", splits, backbone)}
        yield from compare_jobs(lambda: run_peer(splits, backbone), jobs)
        yield measure_cache(splits, backbone)
    peak = subprocess.check_output([sys.executable, "-c", MANY_CLASSES, *METHODS])
    yield create_row("peak memory of the three methods on 5,000 classes of 512 features", "GB", int(peak) / 1e9)
