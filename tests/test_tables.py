"""Failed, unfinished and repeated runs in tables, plots, reports and exported files."""

import shutil

import pandas as pd
import pytest
from conftest import get_results, read_files

import idsprites_nb as ids
from idsprites_nb.cli import main


class Diverging(ids.strategies.Naive):
    failing_seeds: int = 0

    def before_task(self, task):
        super().before_task(task)
        if task.index == 1 and self.context.benchmark.seed < self.failing_seeds:
            raise FloatingPointError("diverged")


def run_sweep(strategies, folder, options=None, **kwargs):
    settings = {"progress": False, "backbone": ids.toys.backbone} | kwargs
    return ids.sweep(ids.toys.benchmark(), strategies, options, folder=folder, **settings)


@pytest.mark.parametrize("source", ["table", "directory", "csv"])
def test_a_failed_run_never_stands_in_for_a_final_score(source, tmp_path, in_process):
    table = run_sweep(Diverging, tmp_path / "sweep", {"failing_seeds": (count for count in (1, 3))}, seeds=3)
    table.to_csv(tmp_path / "table.csv")
    runs = {"table": table, "directory": tmp_path / "sweep", "csv": pd.read_csv(tmp_path / "table.csv")}[source]
    scores = ids.summary(runs)
    assert scores[["seeds", "failed", "unfinished"]].to_numpy().tolist() == [[2, 1, 0], [0, 3, 0]]
    expected = table.query("task == 2").accuracy.mean()
    assert scores.accuracy.iloc[0] == pytest.approx(expected) and pd.isna(scores.accuracy.iloc[1])
    assert "4 of 6 runs failed" in ids.plots.accuracy(runs).layout.title.text
    figure = ids.plots.by_option(table, "failing_seeds")
    assert "4 of 6 runs failed" in figure.layout.title.text and list(figure.data[-1].x) == [1]
    ids.report(runs, tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("failed: FloatingPointError: diverged") == 4


def test_a_run_counts_once_and_splits_are_never_pooled(tmp_path, in_process):
    test = run_sweep("naive", tmp_path / "a", seeds=2)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    validation = run_sweep("naive", tmp_path / "c", seeds=2, split="validation")
    for runs in (tmp_path, pd.concat([test, validation, test])):
        scores = ids.summary(runs)
        assert scores.seeds.to_dict() == {"naive": 2, "naive (validation)": 2}
        assert scores.accuracy["naive"] == pytest.approx(test.query("task == 2").accuracy.mean())


def test_strategies_that_differ_by_a_lambda_are_different_runs(tmp_path, in_process):
    class Shaped(ids.strategies.Naive):
        shape: object = None

        def loss(self, batch):
            return self.shape(super().loss(batch))

    shapes = [lambda loss: loss, lambda loss: loss**2]
    with pytest.raises(ValueError, match="Two different strategies"):
        run_sweep([Shaped(shape=shape) for shape in shapes], tmp_path)
    for _ in range(2):
        assert run_sweep(Shaped, tmp_path, {"shape": shapes}).query("task == 2").loss.nunique() == 2
    assert len(list(tmp_path.iterdir())) == 2


def test_a_sweep_loads_accepts_and_overwrites_when_asked(tmp_path, in_process, capsys):
    def create_strategy(scale):
        class Scaled(ids.strategies.Naive):
            def loss(self, batch):
                return scale * super().loss(batch)

        return Scaled

    first = run_sweep(create_strategy(1), tmp_path)
    assert run_sweep(create_strategy(1), tmp_path).loss.equals(first.loss)
    assert "Loaded 1 of 1 runs" in capsys.readouterr().err
    before = read_files(tmp_path)
    assert "code of Scaled.loss" in run_sweep(create_strategy(2), tmp_path).error[0] and read_files(tmp_path) == before
    assert run_sweep(create_strategy(2), tmp_path, accept_code_change=True).loss.equals(first.loss)
    assert run_sweep(create_strategy(2), tmp_path, overwrite=True).loss[0] > 1.5 * first.loss[0]


def test_a_watcher_follows_a_directory_that_is_run_again(tmp_path):
    ids.toys.run("naive", tmp_path / "run").step()
    watcher = ids.Results.open(tmp_path / "run")
    shutil.rmtree(tmp_path / "run")
    replacement = ids.toys.run("replay", tmp_path / "run", seed=1).fit(progress=False)
    watcher.refresh()
    assert get_results(watcher) == get_results(replacement) and watcher.name == "replay"


def run_command(arguments):
    return main(arguments.split())


def test_commands_keep_what_others_saved(tmp_path, monkeypatch, in_process):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    sweep = "sweep --strategy moments --tasks 1 --values 2 --quiet --out=~/s"
    assert run_command(sweep) == 0 and run_command("report ~/s --out=~/page.html --csv=~/all.csv") == 0
    before = read_files(tmp_path)
    assert run_command(f"{sweep} --size 16") == 1
    assert run_command("report ~/s --out=~/page.html --csv=~/s/moments/seed-0/run.json") == 2
    assert run_command("report ~/s --out=~/page.html --csv=~/s/moments/seed-0/metrics.csv --overwrite") == 2
    assert read_files(tmp_path) == before and not list((tmp_path / "work").iterdir())
    assert run_command(f"{sweep} --seed 1") == 0 and (tmp_path / "s" / "sweep-2.csv").exists()
    assert run_command("report ~/s/moments/seed-1 --out=~/page.html") == 2
    assert all(path.read_bytes() == contents for path, contents in before.items())
    assert run_command("report ~/s --out=~/page.html --csv=~/all.csv") == 0


def test_a_truncated_record_fails_the_sweep(tmp_path, capsys, in_process):
    sweep = f"sweep --strategy moments --tasks 2 --values 2 --quiet --out {tmp_path}"
    assert run_command(sweep) == 0
    record = tmp_path / "moments" / "seed-0" / "tasks" / "000001.npz"
    record.write_bytes(record.read_bytes()[:100])
    assert run_command(sweep) == 1 and "000001.npz" in capsys.readouterr().err
