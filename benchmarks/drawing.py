"""The generator and the benchmark, beside `idsprites`, on one core."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

import idsprites
import numpy as np
from common import create_row, measure_seconds
from idsprites.continual_benchmark import ContinualBenchmarkRehearsal
from omegaconf import OmegaConf

import idsprites_nb as ids
from idsprites_nb.memory.buffer import Reservoir

ITERATE_TASKS = """
import resource, numpy as np, idsprites_nb as ids
from idsprites_nb.memory.buffer import Reservoir
from idsprites_nb.training.metrics import AccuracyTracker
benchmark = ids.Benchmark.preset("paper")
benchmark.batch(benchmark[0].test[:1])
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
before, rng = peak(), np.random.default_rng(0)
buffer = Reservoir(20_000, benchmark.labels)
tracker = AccuracyTracker(50_000, benchmark.stride, 0)
for task in benchmark:
    buffer.add(task.train, rng.random(len(task.train)))
    tracker.add_test_samples(task.test, task.test % 2 == 0)
    tracker.add_evaluation(tracker.samples.ids % 2 == 0)
    benchmark.exemplars(task.classes)
print(peak() - before)
"""


def measure_rendering(size: int, n: int) -> dict:
    peer = idsprites.InfiniteDSprites(img_size=size, shapes=10)
    factors = [peer.sample_factors() for _ in range(n)]
    names = ("scale", "orientation", "position_x", "position_y")
    outlines = ids.sample_shapes(n)
    poses = [np.array([f[name] for f in factors]) for name in names]
    ours, reference = measure_seconds(
        lambda: ids.render(outlines, *poses, size=size), lambda: [peer.draw(f) for f in factors]
    )
    return create_row(f"render {n} at {size} px", "images/s", n / ours, n / reference)


def measure_memory_fill(size: int) -> dict:
    "What memory allows: a new batch set to one value, taking turns with the peer as `render` does."
    peer = idsprites.InfiniteDSprites(img_size=size, shapes=1)
    factors = [peer.sample_factors()] * 256
    ours, reference = measure_seconds(
        lambda: np.empty((256, 3, size, size), np.float32).fill(0.5), lambda: list(map(peer.draw, factors))
    )
    return create_row(f"only filling the memory of 256 at {size} px", "images/s", 256 / ours, 256 / reference)


def measure_preparation() -> Iterator[dict]:
    "What one core can prepare for a GPU: grey planes of 8 bits."
    for label, fields in {"plain": {}, "clutter and occlusion": {"clutter": 4, "occlusion": 0.25}}.items():
        benchmark = ids.Benchmark.preset("collas", **fields)
        sample_ids = benchmark[0].train[::24]
        (seconds,) = measure_seconds(partial(benchmark.shapes.draw_planes, sample_ids, True), rounds=30)
        yield create_row(f"8-bit planes of collas at 224 px, {label}", "images/s", len(sample_ids) / seconds)


def measure_task_creation() -> dict:
    benchmark = ids.Benchmark.preset("paper", seed=7)
    rng = np.random.default_rng(0)
    buffer = Reservoir(20_000, benchmark.labels)
    tasks = iter(benchmark)

    def ours() -> None:
        task = next(tasks)
        benchmark.outlines(task.classes)
        buffer.add(task.train, rng.random(len(task.train)))

    fields = {"factor_resolution": 8, "img_size": 224, "shapes_per_task": 10, "tasks": 2, "train_split": 0.98}
    fields |= {"val_split": 0.01, "test_split": 0.01, "test_dataset_size": 50_000}
    config = OmegaConf.create({"dataset": fields | {"train_dataset_size": 20_000, "val_dataset_size": 1000}})
    stream = iter(ContinualBenchmarkRehearsal(config, idsprites.InfiniteDSprites(shapes=20).shapes, [None] * 20))
    start = time.perf_counter()
    next(stream)
    reference = time.perf_counter() - start
    return create_row(
        "build a paper task, update a buffer of 20,000", "ms", 1e3 * measure_seconds(ours)[0], 1e3 * reference
    )


def run_benchmarks() -> Iterator[dict]:
    for size, n in ((32, 256), (64, 1), (64, 32), (64, 256), (100, 256), (224, 256), (512, 64)):
        yield measure_rendering(size, n)
    yield from (measure_memory_fill(size) for size in (64, 224))
    fresh = iter(range(100, 200))
    peer = idsprites.InfiniteDSprites()
    ours, reference = measure_seconds(
        lambda: ids.sample_shapes(50, next(fresh)), lambda: [peer.generate_shape() for _ in range(50)]
    )
    yield create_row("new shapes", "shapes/s", 50 / ours, 50 / reference)
    for name, fields in {"plain": {}, "all three obstacles": {"noise": 0.1, "clutter": 4, "occlusion": 0.3}}.items():
        benchmark = ids.Benchmark.preset("wide", **fields)
        sample_ids = benchmark[0].train[::1255]
        yield create_row(
            f"a batch of wide, {name}",
            "images/s",
            32 / measure_seconds(lambda b=benchmark, c=sample_ids: b.batch(c))[0],
        )
    yield from measure_preparation()
    yield measure_task_creation()
    added = float(subprocess.run([sys.executable, "-c", ITERATE_TASKS], capture_output=True, check=True).stdout)
    yield create_row("memory added by walking 200 paper tasks", "MB", added)
