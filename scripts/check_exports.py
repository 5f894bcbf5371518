"""Fail unless the notebooks are clean and the package is exactly what they export. Changes nothing."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def read_sources(root: Path) -> dict[Path, bytes]:
    files = [*(root / "nbs").rglob("*.ipynb"), *(root / "idsprites_nb").rglob("*.py")]
    return {file.relative_to(root): file.read_bytes() for file in files if ".ipynb_checkpoints" not in file.parts}


with tempfile.TemporaryDirectory() as scratch:
    copy = Path(scratch)
    for directory in ("nbs", "idsprites_nb"):
        shutil.copytree(ROOT / directory, copy / directory)
    shutil.copy(ROOT / "pyproject.toml", copy)
    for module in (copy / "idsprites_nb").rglob("[!_]*.py"):
        module.unlink()  # so that a module whose notebook is gone shows up
    for command in ("nbdev-clean", "nbdev-export"):
        subprocess.run([command], cwd=copy, check=True)
    stale = {path for path, _ in read_sources(ROOT).items() ^ read_sources(copy).items()}

if stale:
    sys.exit("Out of date; run `make export`:\n" + "\n".join(f"  {path}" for path in sorted(stale)))
