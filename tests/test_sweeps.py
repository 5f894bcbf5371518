import os
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from conftest import get_results, read_files
from sklearn.metrics import average_precision_score, roc_auc_score

import idsprites_nb as ids

SWEEP_OPTIONS = {"progress": False, "backbone": ids.toys.backbone}


def test_a_sweep_continues_past_failures_and_skips_what_is_finished(tmp_path, capsys):
    class Local(ids.strategies.Naive):  # cannot be imported by a worker, like a class in a notebook
        fault: str = ""

        def before_task(self, task):
            super().before_task(task)
            if task.index == 1 and self.fault == "raise":
                raise KeyError("oops")
            if self.fault == "die":
                os._exit(1)

    def run(faults):
        options = {"fault": faults, "buffer_size": [10, None]}
        return ids.sweep(ids.toys.benchmark(), [Local, "replay"], options, [3], tmp_path, workers=2, **SWEEP_OPTIONS)

    table = run(["die", "raise", ""])
    by_name = table.groupby("name", sort=False).agg(tasks=("task", "count"), error=("error", "first"))
    assert list(by_name.tasks) == [0, 1, 3, 3, 3] and list(by_name.error.notna()) == [True, True, False, False, False]
    assert "KeyError: 'oops'" in by_name.error.iloc[1] and "oops" in capsys.readouterr().err
    assert len(ids.plots.accuracy(table).data) == 4
    alone = ids.toys.run(ids.strategies.Replay(buffer_size=10), seed=3).fit(progress=False)
    assert get_results(ids.Results.open(table.query("buffer_size == 10").folder.iloc[0])) == get_results(alone)

    before = read_files(tmp_path)
    assert run([""]).error.isna().all() and read_files(tmp_path) == before


@pytest.mark.parametrize(
    ("study", "kwargs", "names"),
    [
        ("regularization", {}, ["naive", "lwf", "si", "ewc"]),
        (
            "replay_by_buffer",
            {"sizes": [9, 30]},
            [f"{s} buffer_size={n}" for s in ("replay", "gdumb") for n in (9, 30)],
        ),
        ("replay_by_budget", {"budgets": [32, 64]}, ["gdumb budget=32", "gdumb budget=64", "replay"]),
        ("unlimited_replay", {}, ["replay, unlimited", "replay", "gdumb"]),
        ("equivariance", {}, ["contrastive", "naive"]),
        ("epochs", {}, [f"disentangled epochs={n}" for n in (1, 3, 5)]),
    ],
)
def test_each_study_gives_a_table_and_a_plot(study, kwargs, names, tmp_path, in_process):
    table = getattr(ids.studies, study)(
        ids.toys.benchmark(tasks=2), seeds=2, folder=tmp_path, **kwargs, **SWEEP_OPTIONS
    )
    names = [*names, *["disentangled"] * (study != "epochs"), "moments", "moments, aligned"]
    summary = ids.summary(table)
    final = table.query("task == 1 and name == @names[0]").accuracy
    assert list(summary.index) == names and set(summary.seeds) == {2}
    assert list(summary.iloc[0][["accuracy", "spread"]]) == pytest.approx([final.mean(), final.std()])
    assert [trace.name for trace in ids.plots.accuracy(table).data[1::2]] == names
    if study == "replay_by_buffer":
        line = ids.plots.by_option(table, "buffer_size").data[1]
        assert (line.name, list(line.x), line.y[0]) == ("replay", [9, 30], pytest.approx(final.mean()))


def test_a_sweep_reports_a_folder_that_holds_another_run(tmp_path):
    ids.sweep(ids.toys.benchmark(), "moments", folder=tmp_path, progress=False)
    table = ids.sweep(ids.toys.benchmark(size=14), "moments", folder=tmp_path, progress=False)
    assert "benchmark.size: saved=12" in table.error[0] and table.accuracy.isna().all()


@pytest.mark.parametrize("seed", range(5))
def test_open_set_areas_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    known = rng.random(200) < 0.4
    confidence = (rng.normal(size=200) + known).round(1)
    curves = ids.studies.curves(confidence, known)
    assert curves.pr_area[0] == pytest.approx(average_precision_score(known, confidence))
    assert curves.roc_area[0] == pytest.approx(roc_auc_score(known, confidence))


@pytest.mark.parametrize("name", ["disentangled", "iterative", "contrastive"])
def test_one_shot_and_open_set_leave_the_run_alone(name):
    run = ids.toys.run(name, size=24).step().step()
    shots = ids.studies.one_shot(run, [1, 5], samples=60)
    curves = ids.studies.open_set(run)
    assert list(shots.name.unique()) == list(curves.name.unique()) == [name, "moments", "moments, aligned"]
    assert set(shots.query("memory == 'cleared' and new_classes == 1").accuracy) == {1}
    assert curves.query("name == 'moments, aligned'").roc_area.iloc[0] > 0.9
    assert get_results(run.step()) == get_results(ids.toys.run(name, size=24).fit(progress=False))


def test_unlike_runs_with_one_name_are_not_averaged():
    runs = [ids.toys.run("naive", seed=seed, epochs=epochs).fit(False) for seed, epochs in ((0, 1), (1, 1), (0, 2))]
    assert ids.summary(runs).seeds.to_dict() == {"naive epochs=1": 2, "naive epochs=2": 1}


def test_sweep_and_report_from_the_command_line(tmp_path):
    def command(arguments):
        return subprocess.run([sys.executable, "-m", "idsprites_nb", *arguments.split()], cwd=tmp_path, check=True)

    command("sweep --strategy moments --tasks 2 --noise 0 0.1 --candidates 4 --seeds 2 --workers 1 --out s --quiet")
    command("report s --out page.html --csv all.csv")
    for file in ("s/sweep.csv", "all.csv"):
        table = pd.read_csv(tmp_path / file)
        assert len(table) == 8 and set(table.name) == {f"moments candidates=4 noise={n}" for n in (0.0, 0.1)}
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((tmp_path / "page.html").read_text())
    assert sum(tag == "script" for tag, _ in tags) > 3
    links = [value for _, attributes in tags for name, value in attributes.items() if name in ("src", "href")]
    assert [link.partition(";")[0] for link in links] == ["data:text/plain"] * 2  # the table's two downloads
