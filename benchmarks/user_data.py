"""Whole jobs on a user's data, beside Avalanche: set-up, one pass of training, and evaluation after each task.

One thread, an MLP 784-100-100, SGD and a buffer of 500. Fashion-MNIST and MNIST are downloaded to data/.
"""

import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.benchmarks.classic import PermutedMNIST
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.training import supervised
from avalanche.training.plugins import EvaluationPlugin
from common import create_row
from PIL import Image
from torch import nn
from torchvision import datasets, transforms

import idsprites_nb as ids

DATA = Path(__file__).parents[1] / "data"
TRAINING = {"epochs": 1, "schedule": "constant", "optimizer": "sgd", "lr": 0.05}
PEERS = {
    "replay": partial(supervised.Replay, mem_size=500),
    "erace": partial(supervised.ER_ACE, mem_size=500, batch_size_mem=10),
    "mir": partial(supervised.MIR, mem_size=500, subsample=50, batch_size_mem=10),
}


def create_backbone() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU())


def run_ours(name: str, train: object, test: object, batch_size: int, workers: int = 0, **fields: object) -> float:
    benchmark = ids.Benchmark.from_datasets(train, test, batch_size=batch_size, **TRAINING, **fields)
    strategy = ids.strategies.STRATEGIES[name](buffer_size=500)
    run = ids.Run(benchmark, strategy, backbone=create_backbone, device="cpu", workers=workers)
    return run.fit(progress=False).metrics.accuracy.iloc[-1]


def run_peer(name: str, create_benchmark: Callable, batch_size: int) -> float:
    benchmark = create_benchmark()
    model = nn.Sequential(create_backbone(), nn.Linear(100, 10))
    model(benchmark.train_stream[0].dataset[0][0][None])
    peer = PEERS[name](
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), TRAINING["lr"]),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=batch_size,
        eval_mb_size=256,
        evaluator=EvaluationPlugin(accuracy_metrics(stream=True), loggers=[]),
    )
    for index, experience in enumerate(benchmark.train_stream):
        peer.train(experience)
        metrics = peer.eval(benchmark.test_stream[: index + 1])
    return list(metrics.values())[-1]


def time_job(job: Callable[[], float]) -> tuple[float, float]:
    start = time.perf_counter()
    accuracy = job()
    return time.perf_counter() - start, accuracy


def compare_jobs(peer_job: Callable[[], float], jobs: dict[str, Callable[[], float]]) -> Iterator[dict]:
    peer_seconds, peer_accuracy = time_job(peer_job)
    for case, job in jobs.items():
        seconds, accuracy = time_job(job)
        yield create_row(case, "s", seconds, peer_seconds) | {"our_accuracy": accuracy, "peer_accuracy": peer_accuracy}


def split_for_peer(train: object, test: object) -> Callable:
    return partial(nc_benchmark, train, test, 5, task_labels=False, fixed_class_order=list(range(10)))


def load_splits(dataset_class: type, count: int | None = None) -> list:
    splits = [dataset_class(DATA, is_train, transforms.ToTensor(), download=True) for is_train in (True, False)]
    for split, size in zip(splits, (count, count and count // 6), strict=True):
        split.data = split.data[:size]
        split.targets = split.targets[:size]
    return splits


def measure_image_folder(directory: Path) -> Iterator[dict]:
    crops = {"train": transforms.RandomResizedCrop(28, (0.7, 1)), "test": transforms.Resize(28)}
    for name, split in zip(crops, load_splits(datasets.FashionMNIST, 3000), strict=True):
        for index, (image, label) in enumerate(zip(split.data.numpy(), split.targets.tolist(), strict=True)):
            (directory / name / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).resize((96, 96)).convert("RGB").save(directory / name / str(label) / f"{index}.jpg")
    folders = [
        datasets.ImageFolder(directory / name, transforms.Compose([crop, transforms.ToTensor()]))
        for name, crop in crops.items()
    ]
    jobs = {
        "ImageFolder of 3,000 JPEGs with random crops, replay": partial(
            run_ours, "replay", *folders, 32, class_order=range(10)
        )
    }
    yield from compare_jobs(partial(run_peer, "replay", split_for_peer(*folders), 32), jobs)


def measure_memory(row_count: int) -> dict:
    data = [
        (np.random.randint(256, size=(count, 28, 28), dtype=np.uint8), np.arange(count) % 10)
        for count in (row_count, 1000)
    ]
    tracemalloc.start()
    run_ours("replay", *data, 256)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return create_row(
        f"peak Python and NumPy memory beside {data[0][0].nbytes / 1e6:.0f} MB of images", "MB", peak / 1e6
    )


def run_benchmarks() -> Iterator[dict]:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    small = load_splits(datasets.FashionMNIST, 6000)
    run_ours("replay", *small, 256)  # imports and first calls, which would otherwise count for one side only
    order = {"class_order": range(10)}
    full = load_splits(datasets.FashionMNIST)
    arrays = [(split.data.numpy(), split.targets.numpy()) for split in full]
    jobs = {
        "Split Fashion-MNIST with ToTensor, replay": partial(run_ours, "replay", *full, 10, **order),
        "the same from arrays": partial(run_ours, "replay", *arrays, 10, **order),
    }
    yield from compare_jobs(partial(run_peer, "replay", split_for_peer(*full), 10), jobs)
    for name in ("erace", "mir"):
        jobs = {f"a tenth of Split Fashion-MNIST, {name}": partial(run_ours, name, *small, 10, **order)}
        yield from compare_jobs(partial(run_peer, name, split_for_peer(*small), 10), jobs)
    # Avalanche 0.6.0's BiC passes `verbose` to a scheduler, which current torch refuses.
    seconds, accuracy = time_job(partial(run_ours, "bic", *small, 10, **order))
    yield create_row("a tenth of Split Fashion-MNIST, bic", "s", seconds) | {"our_accuracy": accuracy}
    drift = {"scenario": "domain", "drift": "permutation", "tasks": 2}
    jobs = {
        "two tasks of Permuted MNIST, replay": partial(run_ours, "replay", *load_splits(datasets.MNIST), 128, **drift)
    }
    yield from compare_jobs(partial(run_peer, "replay", partial(PermutedMNIST, 2, dataset_root=DATA), 128), jobs)
    with tempfile.TemporaryDirectory() as directory:
        yield from measure_image_folder(Path(directory))
    yield from map(measure_memory, (6000, 60_000))
