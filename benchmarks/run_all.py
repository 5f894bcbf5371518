"""Time the product beside its peers, on an idle machine, and write the tables that the Speed page shows.

python benchmarks/run_all.py [drawing] [training] [long_runs] [panels] [user_data] [pretrained] [diagnostics]
python benchmarks/run_all.py gpu
"""

import importlib
import sys
from pathlib import Path

import pandas as pd

TABLES = Path(__file__).parents[1] / "idsprites_nb" / "tables"

for name in sys.argv[1:] or ["drawing", "training", "long_runs", "panels", "user_data", "pretrained", "diagnostics"]:
    rows = []
    for result in importlib.import_module(name).run_benchmarks():
        rows.append(result)
        print(
            *(f"{value:.4g}" if isinstance(value, float) else value or "" for value in result.values()),
            sep=" | ",
            flush=True,
        )
    pd.DataFrame(rows).to_csv(TABLES / f"speed_{name}.csv", index=False, float_format="%.4g")
