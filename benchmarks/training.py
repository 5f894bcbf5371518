"""Training steps beside Avalanche on `idsprites`: ResNet-18, Adam, the same batches, the same device.

The two alternate, one task at a time. The first task is a warm-up, and has no penalty or buffer yet.
"""

import statistics
import time
import warnings
from collections.abc import Iterator

import idsprites
import numpy as np
import torch
import torchvision
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import _make_taskaware_classification_dataset
from avalanche.core import SupervisedPlugin
from avalanche.training import supervised
from avalanche.training.plugins import EvaluationPlugin
from common import create_row, measure_seconds
from torch.utils.flop_counter import FlopCounterMode

import idsprites_nb as ids
from idsprites_nb.core.runtime import apply_linear
from idsprites_nb.memory.exemplars import ExemplarMemory

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TASKS = 5
PEERS = {
    "naive": (supervised.Naive, {}),
    "si": (supervised.SynapticIntelligence, {"si_lambda": 0.1}),
    "ewc": (supervised.EWC, {"ewc_lambda": 0.3, "mode": "online", "decay_factor": 0.9}),
    "lwf": (supervised.LwF, {"alpha": 0.1, "temperature": 2}),
    "replay": (supervised.Replay, {"mem_size": 1000}),
}


def read_clock() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


class Stopwatch(SupervisedPlugin):
    def before_training_epoch(self, *args, **kwargs) -> None:
        self.start = read_clock()

    def after_training_epoch(self, *args, **kwargs) -> None:
        self.end = read_clock()


def create_peer_stream(size: int, samples: int):
    shapes = idsprites.InfiniteDSprites(shapes=10 * TASKS).shapes
    parts = []
    grid = {f"{name}_range": np.linspace(0.5, 1, 7) for name in ("scale", "orientation", "position_x", "position_y")}
    for task in range(TASKS):
        own = slice(10 * task, 10 * task + 10)
        labels = list(range(10 * TASKS))[own]
        data = idsprites.InfiniteDSpritesMap(
            img_size=size, shapes=shapes[own], shape_ids=labels, y_transform=lambda factors: factors.shape_id, **grid
        )
        data.data = [data.data[index] for index in np.random.permutation(len(data))[:samples]]
        parts.append(_make_taskaware_classification_dataset(data, targets=data.targets, task_labels=0))
    return benchmark_from_datasets(train=parts).train_stream


class MixedPrecision(torch.nn.Sequential):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(DEVICE.type, torch.bfloat16):
            return super().forward(images).float()


def compare_training_speed(
    name: str, size: int, batch: int, steps: int, compile: bool = False, peer_bfloat16: bool = False, **kwargs
) -> Iterator[dict]:
    model = torchvision.models.resnet18(num_classes=10 * TASKS)
    model = MixedPrecision(model) if peer_bfloat16 else model
    watch = Stopwatch()
    (strategy_class, options) = PEERS[name]
    peer = strategy_class(
        model=model,
        optimizer=torch.optim.Adam(model.parameters()),
        criterion=torch.nn.CrossEntropyLoss(),
        train_mb_size=batch,
        device=DEVICE,
        plugins=[watch],
        evaluator=EvaluationPlugin(),
        **options,
    )
    fields = {"size": size, "batch_size": batch, "epochs": 1, "epoch_size": batch * steps, "tasks": TASKS, **kwargs}
    run = ids.Run(ids.Benchmark.preset("paper", test_share=1e-3, **fields), name, compile=compile)
    marks = {}
    times = []
    run.watchers.append(lambda p: p.phase in marks or marks.update({p.phase: read_clock()}))
    for experience in create_peer_stream(size, batch * steps):
        peer.train(experience, num_workers=8 if DEVICE.type == "cuda" else 0)
        after = read_clock() - watch.end
        marks.clear()
        run.step()
        trained = marks.get("consolidating", marks["evaluating"])
        times.append((trained - marks["training"], watch.end - watch.start, marks["evaluating"] - trained, after))
    ours, reference, our_fisher, their_fisher = map(statistics.median, zip(*times[1:], strict=True))
    label = "".join(f", {value}" for value in kwargs.values()) + ", compiled" * compile
    label += ", peer in bfloat16" * peer_bfloat16
    yield create_row(f"{name} at {size} px, batch {batch}{label}", "steps/s", steps / ours, steps / reference)
    if name == "ewc":
        case = f"Fisher pass: ours one by one on 200 samples, the peer's by batch means on {batch * steps:,}"
        yield create_row(case, "s", our_fisher, their_fisher)


def compute_step_limit(size: int, batch: int, rate: float) -> dict:
    "Return the steps per second if the network's arithmetic ran at the matrix product's rate and all else were free."
    with FlopCounterMode(display=False) as counter:
        ids.ResNet18(size).double()(torch.rand(2, 3, size, size).double()).sum().backward()
    return create_row(
        f"the matrix product's limit at {size} px, batch {batch}",
        "steps/s",
        rate / (counter.get_total_flops() / 2 * batch),
    )


def measure_evaluation() -> Iterator[dict]:
    run = ids.Run(ids.Benchmark.preset("quick", epochs=1, epoch_size=64, tasks=8), "naive", device="cpu").fit(False)
    model = torchvision.models.resnet18(num_classes=80).eval()
    data = create_peer_stream(32, 2080)[0].dataset
    with torch.no_grad():
        (reference,) = measure_seconds(lambda: [model(b[0]) for b in torch.utils.data.DataLoader(data, 256)], rounds=2)
    yield create_row(
        "evaluation at 32 px, beside a bare torchvision loop",
        "images/s",
        2080 / run.metrics.eval_seconds[7],
        2080 / reference,
    )
    benchmark = ids.Benchmark.preset("wide")
    images = benchmark.batch(benchmark[0].test[:256]).images
    exemplars = benchmark.exemplars(range(2000))
    for copies in (1, 10):
        memory = ExemplarMemory(benchmark.image_shape, torch.device("cpu"))
        for _ in range(copies):
            memory.add(exemplars)
        (durations,) = measure_seconds(lambda m=memory: m.compute_distances(images).argmin(1), rounds=15)
        yield create_row(f"look up 256 images among {len(memory):,} exemplars", "ms", 1e3 * durations)


def run_benchmarks() -> Iterator[dict]:
    warnings.simplefilter("ignore")
    square = torch.rand(2048, 2048)
    rate = 2 * 2048**3 / measure_seconds(lambda: apply_linear(square, square))[0]
    yield create_row("float32 matrix product", "GFLOP/s", rate / 1e9)
    for name in PEERS:
        yield from compare_training_speed(name, 32, 32, 25)
    for size, batch, steps in ((64, 32, 12), (128, 32, 5), (224, 16, 3)):
        yield from compare_training_speed("naive", size, batch, steps)
        for peer_bfloat16 in (False, True) if torch.cpu.get_capabilities().get("avx512_bf16") else ():
            yield from compare_training_speed("naive", size, batch, steps, False, peer_bfloat16, precision="bfloat16")
    yield from (compute_step_limit(size, batch, rate) for size, batch in ((32, 32), (64, 32), (224, 16)))
    yield from measure_evaluation()
