"""Strategies on frozen pretrained backbones. It needs timm.

    python experiments/pretrained.py [frozen_features] [l2p_fashion] [l2p_shapes]

Each writes idsprites_nb/tables/NAME.csv. Runs are kept under runs/tables/, so the same command resumes.
"""

import sys
from functools import cache
from pathlib import Path

import pandas as pd
from torch import nn
from torch.utils.data import Subset
from torchvision.datasets import FashionMNIST

import idsprites_nb as ids

ROOT = Path(__file__).parents[1]
RUNS = ROOT / "runs" / "tables"
L2P_TRAINING = {"epochs": 1, "batch_size": 16, "lr": 0.001875, "schedule": "constant", "eval_every": 5}


def load_fashion(train_count: int, test_count: int) -> ids.Benchmark:
    train, test = (FashionMNIST(ROOT / "data", is_train, download=True) for is_train in (True, False))
    return ids.Benchmark.from_datasets(Subset(train, range(train_count)), Subset(test, range(test_count)))


def measure_frozen_features() -> pd.DataFrame:
    backbone = ids.load_backbone("resnet18.a1_in1k", frozen=True, size=112)
    settings = {"seeds": 3, "folder": RUNS / "frozen_features", "workers": 1, "backbone": backbone}
    return ids.sweep(load_fashion(6000, 2000), ["ncm", "slda", "ranpac", "replay"], **settings)


@cache
def load_transformer() -> nn.Module:
    return ids.load_backbone("vit_tiny_patch16_224.augreg_in21k_ft_in1k", frozen=True, size=96)


def compare_with_l2p(name: str, benchmark: ids.Benchmark) -> pd.DataFrame:
    "L2P with its paper's rate and batch size, beside a linear head with the same loss, and two closed forms."
    strategies = {
        "linear head": ids.strategies.Naive(active="task", reset="optimizer"),
        "ncm": "ncm",
        "ranpac": "ranpac",
        "l2p": "l2p",
    }
    return ids.sweep(benchmark, strategies, folder=RUNS / name, workers=1, backbone=load_transformer(), **L2P_TRAINING)


def measure_l2p_fashion() -> pd.DataFrame:
    return compare_with_l2p("l2p_fashion", load_fashion(3000, 1000))


def measure_l2p_shapes() -> pd.DataFrame:
    fields = {"tasks": 5, "size": 96, "values": 3, "test_share": 0.15, "validation_share": 0}
    return compare_with_l2p("l2p_shapes", ids.Benchmark.preset("collas", **fields))


EXPERIMENTS = {name.removeprefix("measure_"): value for name, value in globals().items() if name.startswith("measure_")}

if __name__ == "__main__":
    for name in sys.argv[1:] or EXPERIMENTS:
        table = EXPERIMENTS[name]()
        if table.error.notna().any():
            sys.exit(table.error.dropna().iloc[0])
        print(ids.summary(table).round(3).to_string())
        columns = [
            "name",
            "strategy",
            "seed",
            "task",
            "accuracy",
            "current_accuracy",
            "task_accuracy",
            "forgetting",
            "memory_bytes",
        ]
        table[columns].to_csv(ROOT / "idsprites_nb" / "tables" / f"{name}.csv", index=False, float_format="%.6g")
