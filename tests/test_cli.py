import json
import resource
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import idsprites_nb as ids
from idsprites_nb.cli import main
from idsprites_nb.data.presets import ScenarioOptions, ShapeOptions, TrainingOptions

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("command", ["run", "sweep"])
def test_help_has_every_field_and_option(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    text = capsys.readouterr().out
    for strategy_class in (ScenarioOptions, ShapeOptions, TrainingOptions, *ids.strategies.STRATEGIES.values()):
        assert all(f"--{name.replace('_', '-')} " in text for name in strategy_class.get_option_specs())


def test_top_level_help_loads_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "idsprites_nb", "--help"], capture_output=True, text=True
    )
    assert "sweep" in result.stdout and "numpy" not in result.stderr


def test_flags_reach_the_run(tmp_path):
    flags = (
        "--size 8 --tasks 1 --epoch-size 8 --colors red,#00ff00 --marker false --augment --buffer-size none --seed 3"
    )
    assert main(["run", "--strategy", "SI", "--out", str(tmp_path), *flags.split()]) == 0
    config = json.loads((tmp_path / "run.json").read_text())["config"]
    data = config["benchmark"]
    options = config["strategy"]["options"]
    assert (data["colors"], data["marker"], data["seed"], config["seed"]) == (["red", "#00ff00"], False, 3, 3)
    assert (options["augment"], options["buffer_size"], config["training"]["epoch_size"]) == (True, None, 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rnu", "Did you mean 'run'"),
        ("run", "--strategy is required"),
        ("run --strategy reply", "Did you mean 'replay'"),
        ("run --strategy naive --preset papr", "Did you mean 'paper'"),
        ("run --strategy naive --epoch 3", "Did you mean '--epochs'"),
        ("run --strategy naive --buffer-size 3", "option of Naive 'buffer_size'"),
        ("run --strategy naive --tasks ten", "tasks must be an integer"),
        ("run --strategy naive --lr nan", "lr must be a finite number"),
        ("run --strategy naive --colors whte", "colors must be"),
        ("run --strategy naive --device tpu", "Unknown device"),
        ("run --strategy ewc --fisher empiric", "Did you mean 'empirical'"),
        ("sweep --strategy naive --strength 1 2", "option of Naive 'strength'"),
        ("sweep --strategy naive --seeds 0", "--seeds must be"),
        ("sweep --strategy naive --seeds 1000000000", "from 1 to 10,000"),
        ("sweep --strategy naive --slurm time=noon", "slurm time must be"),
        ("report nowhere", "There is no run in"),
    ],
)
def test_invalid_argument_prints_one_line(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.iterdir())


def test_sizes_that_cannot_fit_are_refused_under_a_memory_cap(tmp_path):
    sizes = ["--size 100000", "--values 1000", "--batch-size 60000 --size 224", "--classes-per-task 10000 --tasks 1000"]
    sizes += ["--values 32 --classes-per-task 999", "--size 1024 --tasks 5000 --strategy moments"]
    code = (
        f"from idsprites_nb.cli import main; print([main(['run', '--strategy', 'naive', *s.split()]) for s in {sizes}])"
    )

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))

    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, preexec_fn=limit_memory, capture_output=True, text=True
    )
    assert result.stdout == f"{[2] * 6}\n" and result.stderr.count("must be an integer from") == 6


def test_a_wheel_trains_outside_the_checkout_without_the_notebook_packages(tmp_path):
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "_docs", "_proc", "nbs"))
    subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, source], check=True, capture_output=True)
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    wheel = next(tmp_path.glob("*.whl"))
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel], check=True)
    site = next(tmp_path.glob("env/lib/*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))  # spares a second copy of torch

    def run(absent, code):
        start = f"import sys; sys.modules.update(dict.fromkeys({absent})); import idsprites_nb as ids\n"
        subprocess.run(
            [python, "-c", f"{start}assert ids.__file__.startswith({str(site)!r})\n{code}"], cwd=tmp_path, check=True
        )

    train = "run --strategy replay --tasks 2 --epoch-size 16 --epochs 1 --size 8 --out r".split()  # noqa: SIM905
    absent = ["nbdev", "fastcore", "plotly", "ipywidgets", "anywidget", "IPython", "loky"]
    run(absent, f"from idsprites_nb.cli import main; assert main({train}) == 0")
    run(absent[:2], "assert ids.panels.Dashboard('r').view.task == 1 and len(ids.studies.published('wide'))")
    assert (tmp_path / "env/bin/idsprites-nb").exists()
