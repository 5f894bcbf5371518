"""Training on a GPU, beside Avalanche and beside a bare compiled loop whose data is already on the device."""

import itertools
import time
import warnings
from collections.abc import Iterator

import torch
import torchvision
from common import create_row, measure_seconds
from training import compare_training_speed, read_clock

import idsprites_nb as ids

CASES = ((224, 250, 24), (32, 32, 68))  # the image size, batch size and steps per epoch of `collas` and `quick`
TRAINING_SECONDS = 60


def measure_bare_loop(size: int, batch: int, steps: int) -> dict:
    model = torchvision.models.resnet18(num_classes=50).cuda().to(memory_format=torch.channels_last)
    compiled = torch.compile(model, mode="reduce-overhead", dynamic=False)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    images = torch.rand(batch, 3, size, size, device="cuda").to(memory_format=torch.channels_last)
    labels = torch.randint(50, (batch,), device="cuda")

    def train_epoch() -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(compiled(images), labels)
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()

    return create_row(
        f"bare compiled loop at {size} px, batch {batch}", "steps/s", steps / measure_seconds(train_epoch)[0]
    )


def measure_whole_job() -> Iterator[dict]:
    "Train the disentangled learner on `collas` for as many tens of tasks as fit, with evaluation and checkpoints."
    start = read_clock()
    run = ids.Run(ids.Benchmark.preset("collas"), "disentangled", compile=True).step()
    yield create_row("disentangled on collas, compiled: the first task, with compilation", "s", read_clock() - start)
    start = read_clock()
    for _ in itertools.takewhile(lambda _: run.done % 10 or time.perf_counter() - start < TRAINING_SECONDS, range(499)):
        run.step()
    rate = run.metrics.train_samples[1:].sum() / (read_clock() - start)
    yield create_row(f"the same, whole job over tasks 2 to {run.done}", "images/s", rate)
    yield create_row(f"the same, accuracy after task {run.done}", "%", 100 * run.metrics.accuracy.iloc[-1])


def run_benchmarks() -> Iterator[dict]:
    warnings.simplefilter("ignore")
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    yield from measure_whole_job()
    for case in CASES:
        torch.compiler.reset()  # so that each size is compiled as it would be in a process of its own
        yield from compare_training_speed("naive", *case)
        yield from compare_training_speed("naive", *case, compile=True, peer_bfloat16=True)
        yield measure_bare_loop(*case)
