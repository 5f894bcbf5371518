"""Split, Permuted and Rotated MNIST on the full data, with the settings of published results. Three seeds each.

    python experiments/mnist.py [split] [mir] [ewc_search] [permuted] [rotated]

Each writes idsprites_nb/tables/NAME_mnist.csv. Runs are kept under runs/tables/, so the same command resumes.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn

import idsprites_nb as ids
from idsprites_nb import strategies as s
from idsprites_nb.data.batch import Batch, Task

ROOT = Path(__file__).parents[1]
BUFFER = {"buffer_size": 500, "reservoir": "plain"}
ALL_OUTPUTS = {"active": "all"}
DOMAIN = {"batch_size": 128, "scenario": "domain", "tasks": 20}
DOMAIN_EWC = {"decay": 1, "fisher": "empirical"}


class Offline(s.Joint):
    "One pass over all tasks together, which is what the published tables call joint training."

    def create_phases(self, task: Task) -> Iterator[s.TrainingPhase]:
        if task.index == self.context.benchmark.tasks - 1:
            yield from super().create_phases(task)


class PublishedICaRL(s.ICaRL):
    "iCaRL with three traits of the code behind its published score."

    def prepare_batch(self, batch: Batch) -> Batch:
        is_old = batch.labels[:, None, None, None] < self.teacher.class_count
        batch.images = batch.images.floor().where(is_old, batch.images)  # exemplars in [0, 1] were cast to uint8
        return batch

    def loss(self, batch: Batch) -> Tensor:
        return super().loss(batch) / self.seen  # a mean over classes

    def after_task(self, task: Task) -> None:
        super().after_task(task)
        batch = self.context.fetch(self.buffer.ids)
        features = self.model.features(batch.images).detach()
        self.means = torch.stack([features[batch.labels == label].mean(0) for label in range(self.seen)])

    def scores(self, images: Tensor) -> Tensor:
        return -torch.cdist(self.model.features(images), self.means)  # features are not normalized


class XavierInitialized(s.Naive):
    "The initialization of the published network: Xavier weights and zero biases, where torch's weights are smaller."

    def before_task(self, task: Task) -> None:
        super().before_task(task)
        if task.index == 0:
            for name, parameter in self.model.named_parameters():
                (nn.init.xavier_uniform_ if name.endswith("weight") else nn.init.zeros_)(parameter)


class XavierEWC(XavierInitialized, s.EWC):
    "EWC from the published initialization."


class PublishedAGEM(XavierInitialized, s.AGEM):
    "A-GEM from the published initialization, whose buffer gains an equal share after each task."

    def after_task(self, task: Task) -> None:
        share = self.buffer_size // self.context.benchmark.tasks
        self.buffer.add_samples(self.rng.choice(task.train, share, replace=False), self.rng)


def create_mlp(*widths: int) -> nn.Module:
    layers = [[nn.LazyLinear(width), nn.ReLU()] for width in widths]
    return nn.Sequential(nn.Flatten(), *(module for layer in layers for module in layer))


def run_sweeps(
    name: str, by_rate: dict[float, dict], widths: tuple[int, ...] = (100, 100), seeds: object = 3, **fields: object
) -> pd.DataFrame:
    training = {"epochs": 1, "schedule": "constant", "optimizer": "sgd", "eval_every": 20}
    benchmark = ids.Benchmark.from_name("mnist", ROOT / "data", class_order=range(10), **training, **fields)
    settings = {"seeds": seeds, "folder": ROOT / "runs" / "tables" / name, "device": "cpu"}
    backbone = partial(create_mlp, *widths)
    return pd.concat(
        ids.sweep(benchmark, strategies, lr=lr, backbone=backbone, **settings).assign(lr=lr)
        for lr, strategies in by_rate.items()
    )


def measure_split() -> pd.DataFrame:
    "Buzzega et al. (2020). Their EWC penalty has no factor 1/2, so its strength is doubled."
    by_rate = {
        0.03: {
            "naive": s.Naive(**ALL_OUTPUTS),
            "ewc": s.EWC(strength=180, decay=1, fisher="empirical", **ALL_OUTPUTS),
            "lwf": s.LwF(strength=1, **ALL_OUTPUTS),
            "derpp": s.DERPP(alpha=1, beta=0.5, **BUFFER, **ALL_OUTPUTS),
        },
        0.1: {
            "si": s.SI(strength=1, damping=0.9, **ALL_OUTPUTS),
            "replay": s.Replay(buffer_update="batch", **BUFFER, **ALL_OUTPUTS),
            "agem": s.AGEM(**BUFFER, **ALL_OUTPUTS),
            "agem, as published": PublishedAGEM(reference_size=128, **BUFFER, **ALL_OUTPUTS),
            "icarl": s.ICaRL(buffer_size=500),
            "icarl, as published": PublishedICaRL(buffer_size=500),
            "joint": Offline(),
        },
    }
    return run_sweeps("split", by_rate, batch_size=10)


def measure_mir() -> pd.DataFrame:
    "The setting of ContinualAI's baselines: 1,000 samples per task and one hidden layer of 400."
    strategies = {"mir": s.MIR(**BUFFER), "erace": s.ERACE(**BUFFER), "replay": s.Replay(**BUFFER)}
    return run_sweeps("mir", {0.05: strategies}, (400,), batch_size=10, epoch_size=1000, online=True)


def measure_ewc_search() -> pd.DataFrame:
    "EWC's rate, strength and Fisher samples on validation data of Permuted MNIST, with a seed that is not reported."
    grids = {0.1: [(1.4, 200), (0.4, 2000), (1.4, 2000), (4, 2000)], 0.03: [(10, 2000)], 0.01: [(30, 2000)]}
    by_rate = {
        lr: {
            f"ewc strength={strength} fisher_samples={count}": s.EWC(
                strength=strength, fisher_samples=count, **DOMAIN_EWC
            )
            for strength, count in grid
        }
        for lr, grid in grids.items()
    }
    fields = {"drift": "permutation", "validation": 0.1, "split": "validation"}
    return run_sweeps("ewc_search", by_rate, seeds=[100], **fields, **DOMAIN)


def measure_domain(drift: str, naive_rate: float, alpha: float, beta: float) -> pd.DataFrame:
    "Buzzega et al. (2020): 20 tasks in batches of 128."
    by_rate = {
        0.1: {
            "ewc": s.EWC(strength=1.4, fisher_samples=2000, **DOMAIN_EWC),
            "agem": s.AGEM(reference_size=128, **BUFFER),
        },
        0.2: {
            "replay": s.Replay(buffer_update="batch", **BUFFER),
            "der": s.DER(alpha=alpha, **BUFFER),
            "derpp": s.DERPP(alpha=alpha, beta=beta, **BUFFER),
        },
    }
    if drift == "permutation":
        by_rate[0.1]["agem, as published"] = PublishedAGEM(reference_size=128, **BUFFER)
        by_rate[0.1]["ewc, xavier"] = XavierEWC(strength=1.4, fisher_samples=10_000, **DOMAIN_EWC)
    by_rate[naive_rate] |= {"naive": s.Naive(), "joint": Offline()}
    return run_sweeps(drift, by_rate, drift=drift, **DOMAIN)


EXPERIMENTS = {
    "split": measure_split,
    "mir": measure_mir,
    "ewc_search": measure_ewc_search,
    "permuted": partial(measure_domain, "permutation", 0.2, 1, 0.5),
    "rotated": partial(measure_domain, "rotation", 0.1, 0.5, 1),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or EXPERIMENTS:
        table = EXPERIMENTS[name]()
        if table.error.notna().any():
            sys.exit(table.error.dropna().iloc[0])
        columns = ["name", "strategy", "seed", "task", "accuracy", "task_accuracy", "forgetting", "lr"]
        path = ROOT / "idsprites_nb" / "tables" / f"{name}_mnist.csv"
        table.dropna(subset="accuracy")[columns].to_csv(path, index=False, float_format="%.6g")
        print(ids.summary(table).round(3))
