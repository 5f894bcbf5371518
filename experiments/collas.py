"""The disentangled learner on the published protocol, with the paper's one-shot and open-set studies. It needs a GPU.

    python experiments/collas.py [--tables DIRECTORY] VARIANT...

Each variant replaces its own rows of collas.csv, collas_one_shot.csv and collas_open_set.csv.
"""

import argparse
from pathlib import Path

import pandas as pd
from filelock import FileLock

import idsprites_nb as ids

VARIANTS = {
    "224px": ("disentangled", {}),
    "224px-5-epochs": ("disentangled", {"epochs": 5}),
    "224px-zero-init": ("disentangled", {"zero_init_residual": True}),
    "224px-float32": ("disentangled", {"precision": "float32"}),
    "128px": ("disentangled", {"size": 128}),
    "64px": ("disentangled", {"size": 64}),
    "64px-zero-init": ("disentangled", {"size": 64, "zero_init_residual": True}),
    "moments-224px": ("moments", {"tasks": 500, "eval_every": 250}),
    "moments-64px": ("moments", {"size": 64, "tasks": 500, "eval_every": 250}),
}


def replace_rows(path: Path, rows: pd.DataFrame) -> None:
    with FileLock(path.with_name(f".{path.name}.lock")):
        others = [pd.read_csv(path).query("name not in @rows.name")] if path.exists() else []
        pd.concat([*others, rows]).to_csv(path, index=False, float_format="%.6g")


def measure_variant(variant: str, directory: Path, compile: bool = False) -> None:
    strategy, fields = VARIANTS[variant]
    benchmark = ids.Benchmark.preset("collas", **{"tasks": 200, "epochs": 1} | fields)
    name = f"{strategy} {variant.removeprefix('moments-').replace('-', ' ')}"
    run = ids.Run(benchmark, strategy, name=name, compile=compile).fit()
    rows = run.metrics.dropna(subset="accuracy").assign(name=name, strategy=strategy, seed=0)
    replace_rows(directory / "collas.csv", rows)
    print(name, rows.accuracy.round(3).tolist(), flush=True)
    if strategy == "disentangled":
        replace_rows(directory / "collas_one_shot.csv", ids.studies.one_shot(run, controls=False))
        replace_rows(directory / "collas_open_set.csv", ids.studies.open_set(run, controls=False).iloc[::20])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("variants", nargs="+", choices=VARIANTS)
    parser.add_argument("--tables", type=Path, default=Path(__file__).parents[1] / "idsprites_nb" / "tables")
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    for variant in args.variants:
        measure_variant(variant, args.tables, args.compile)
