"""The API page declares the public names. Any difference from the package is a change that users see."""

import dataclasses
import inspect
import re
import subprocess
import sys
from pathlib import Path

import nbformat

import idsprites_nb as ids
from idsprites_nb.data.batch import Batch, Task
from idsprites_nb.runs.recognizer import Recognizer

PAGE = Path(__file__).parents[1] / "nbs" / "api.ipynb"
REEXPORTED_PLOTS = ("cka", "diagnostic", "factor_probe", "feature_map", "linear_probe", "save_figure")
MEMBERS = {
    ids.Benchmark: "preset from_datasets from_name replace get_dataset task batch labels name "
    "exemplars outlines factors render tasks n_classes",
    ids.Run: "fit step add_tasks load strategy_copy recognizer benchmark strategy",
    ids.Results: "open refresh name config folder done tasks status metrics step_metrics diagnostics matrix "
    "predictions buffer test_set labels class_name",
    Recognizer: "classify teach forget clear normalize",
    ids.ResNet18: "load_torchvision to_torchvision",
}


def format_signature(name, value):
    if isinstance(value, property) or value is ids.FolderError or not callable(value):
        return name
    if dataclasses.is_dataclass(value) and not hasattr(value, "get_option_specs"):
        return f"{name}({', '.join(field.name for field in dataclasses.fields(value))})"
    parameters = [parameter for parameter in inspect.signature(value).parameters.values() if parameter.name != "self"]
    if hasattr(value, "get_option_specs"):
        return f"{name}({', '.join(f'{key}={spec.default!r}' for key, spec in value.get_option_specs().items())})"
    return name + str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def list_public_objects():
    objects = {f"ids.{name}": getattr(ids, name) for name in dir(ids) if not inspect.ismodule(getattr(ids, name))}
    del objects["ids.Benchmark"], objects["ids.Results"]  # created by their static methods
    for module in (ids.plots, ids.studies, ids.toys, ids.panels, ids.strategies):
        for name, value in vars(module).items():
            is_own = str(getattr(value, "__module__", "")).startswith(module.__name__)
            is_own |= module is ids.plots and name in REEXPORTED_PLOTS
            if is_own and callable(value) and not name.startswith("_") and name != "sample_unseen_ids":
                objects[f"ids.{module.__name__.split('.')[1]}.{name}"] = value
    for owner, names in MEMBERS.items():
        objects |= {f"{owner.__name__}.{name}": getattr(owner, name) for name in names.split()}
    hooks = {name: value for name, value in vars(ids.strategies.Strategy).items() if inspect.isfunction(value)}
    objects |= {f"Strategy.{name}": hook for name, hook in hooks.items() if name[0] != "_" and name != "bind_context"}
    return objects | {"ids.strategies.option": ids.strategies.option, "Task": Task, "Batch": Batch}


def test_the_page_has_every_public_name_with_its_signature():
    text = "\n".join(cell.source for cell in nbformat.read(PAGE, 4).cells)
    declared = set(re.findall(r"^\| `(.+?)` \|", text, re.MULTILINE))
    assert declared == {format_signature(*pair) for pair in list_public_objects().items()}


def test_the_hook_table_lists_every_hook():
    table = nbformat.read(PAGE.parent / "strategies" / "01_base.ipynb", 4).cells[0].source
    hooks = {name.removeprefix("Strategy.") for name in list_public_objects() if name.startswith("Strategy.")}
    assert set(re.findall(r"^\| `(\w+)\(", table, re.MULTILINE)) == hooks - {"split_batches", "log_metric"}


def test_no_strategy_is_more_than_three_classes_below_the_base(name):
    assert ids.strategies.STRATEGIES[name].__mro__.index(ids.strategies.Strategy) <= 3


def test_reading_results_imports_neither_numba_nor_a_strategy():
    fixtures = Path(__file__).parent / "fixtures"
    code = f"import sys, idsprites_nb as ids; ids.summary({str(fixtures)!r}); ids.plots.accuracy({str(fixtures)!r})"
    check = "assert not {'numba', 'idsprites_nb.strategies'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", f"{code}; {check}"], check=True)
