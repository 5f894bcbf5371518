"""Continual learning on an endless stream of shapes. Modules load on first use."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

_EXPORTS = {
    "sample_shapes": "rendering.shapes",
    "render": "rendering.render",
    "sheet": "rendering.render",
    "ShapeGrid": "rendering.datasets",
    "ShapeStream": "rendering.datasets",
    "Benchmark": "data.benchmark",
    "ResNet18": "networks.resnet",
    "load_backbone": "networks.pretrained",
    "clear_cache": "runs.feature_cache",
    "Run": "runs.run",
    "Results": "storage.results",
    "FolderError": "core.types",
    "check_strategy": "checks",
    "sweep": "runs.sweep",
    "tune_options": "runs.tuning",
    "format_table": "reporting.paper_tables",
    "summary": "reporting.tables",
    "report": "reporting.report",
}
_MODULES = ("strategies", "studies", "plots", "panels", "toys")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _EXPORTS:
        return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
    raise AttributeError(f"{__name__} has no {name!r}; it has {', '.join(__dir__())}")


def __dir__() -> list[str]:
    return [*_EXPORTS, *_MODULES]
