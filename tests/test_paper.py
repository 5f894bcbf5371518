"""From runs to a paper: tuning, tables and figure files."""

import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from conftest import read_files
from PIL import Image
from user_code import Anchored, create_mlp, create_samples

import idsprites_nb as ids


class Oracle(ids.strategies.Naive):
    "It logs a score that peaks at `value=2` on validation data and at `value=3` on test data."

    value: int = 0

    def after_task(self, task):
        if self.value == 9:
            raise FloatingPointError("diverged")
        self.log_metric("score", -abs(self.value - (2 if self.context.training.split == "validation" else 3)))


def tune(folder, strategies, options, **kwargs):
    return ids.tune_options(
        ids.toys.benchmark(tasks=1),
        strategies,
        options,
        folder=folder,
        **{"progress": False, "backbone": ids.toys.backbone} | kwargs,
    )


def test_tuning_chooses_on_validation_data_and_resumes(tmp_path, in_process):
    arguments = [Oracle], {"oracle": {"value": [9, 1, 2, 3]}}
    runs = tune(tmp_path, *arguments, metric="score", seeds=2)
    assert runs[["name", "split", "seed", "value", "score"]].to_numpy().tolist() == [
        ["oracle", "test", seed, 2, -1] for seed in (0, 1)
    ]
    search = ids.summary(tmp_path / "validation")
    assert search.failed.tolist() == [0, 0, 0, 1] and {path.name for path in tmp_path.glob("validation/*/*")} == {
        "seed-1000"
    }
    before = read_files(tmp_path / "test")
    assert tune(tmp_path, *arguments, metric="score", seeds=2).equals(runs) and read_files(tmp_path / "test") == before


def test_each_strategy_searches_its_own_grid_on_a_users_data(tmp_path, in_process):
    data = create_samples([30] * 4, 0), create_samples([5] * 4, 1)
    options = {"mine": {"strength": [0.0, 0.5]}, "lwf": {"strength": [3.0]}, "lr": [1e-9, 0.02]}
    arguments = {"mine": Anchored(), "lwf": "lwf", "naive": "naive"}, options, 1, tmp_path
    with pytest.raises(ValueError, match="needs validation data"):
        ids.tune_options(ids.Benchmark.from_datasets(*data), *arguments)
    benchmark = ids.Benchmark.from_datasets(*data, validation=0.2, classes_per_task=2)
    runs = ids.tune_options(benchmark, *arguments, backbone=create_mlp, progress=False)
    assert len(list(tmp_path.glob("validation/*"))) == 4 + 2 + 2
    chosen = runs.groupby("name").last()
    assert chosen.lr["mine"] == 0.02 and chosen.strength["lwf"] == 3 and np.isnan(chosen.strength["naive"])


@pytest.mark.parametrize(
    ("options", "kwargs", "message"),
    [
        ({"ewx": {"strength": [1]}}, {}, "Did you mean 'ewc'"),
        ({"ewc": {"strenght": [1]}}, {}, "Did you mean 'strength'"),
        ({"ewc": {"strength": 1}}, {}, "must be a list"),
        ({"split": ["test"]}, {}, "cannot be tuned"),
        ({"strength": [1, 2]}, {"seeds": [1000]}, "which the search uses"),
        ({"strength": [1, 2]}, {"metric": "acuracy"}, "Did you mean 'accuracy'"),
    ],
)
def test_an_invalid_search_is_refused_before_it_trains(options, kwargs, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        tune(tmp_path, ["ewc"], options, **kwargs)
    assert not list(tmp_path.iterdir())


def test_a_strategy_whose_candidates_all_fail_is_an_error(tmp_path, in_process):
    with pytest.raises(RuntimeError, match=r"No candidate of oracle.*diverged"):
        tune(tmp_path, {"oracle": Oracle(value=9)}, {"lr": [0.1, 0.2]})


def test_both_sweeps_go_to_slurm(tmp_path, monkeypatch):
    submissions = []

    def run_on_slurm(jobs, directory, parameters, device):
        submissions.append((len(jobs), parameters))
        yield from ((job, job.execute("cpu")) for job in jobs)

    monkeypatch.setattr("idsprites_nb.runs.sweep.run_on_slurm", run_on_slurm)
    tune(tmp_path, ["naive", "replay"], {"lr": [0.1, 0.2]}, slurm={"time": 5})
    assert submissions == [(4, {"time": 5}), (6, {"time": 5})]


def test_a_sweep_that_is_read_back_keeps_its_option_columns(tmp_path, in_process):
    options = {"buffer_size": [10, 100], "backbone": [ids.toys.backbone, ids.toys.mlp]}
    table = ids.sweep(ids.toys.benchmark(tasks=1), ["naive", "replay"], options, folder=tmp_path, progress=False)
    lines = [
        {trace.name: list(trace.y) for trace in ids.plots.by_option(runs, "buffer_size").data}
        for runs in (table, tmp_path)
    ]
    assert lines[0] == lines[1] and "replay backbone=mlp" in lines[0]


def test_the_table_the_summary_and_the_band_agree():
    runs = [ids.toys.run("naive", seed=seed).fit(False) for seed in range(3)] + [ids.toys.run("replay").step()]
    scores = [run.metrics.accuracy.iloc[-1] for run in runs[:3]]
    mean, deviation = np.mean(scores), np.std(scores, ddof=1)
    rows = ids.format_table(runs, metrics="accuracy").splitlines()
    assert rows[0] == "| method | accuracy (%) | seeds | unfinished |"
    assert rows[2:] == [f"| naive | {100 * mean:.1f} ± {100 * deviation:.1f} | 3 | 0 |", "| replay | n/a | 0 | 1 |"]
    assert ids.plots.accuracy(runs).data[0].y[2:4] == pytest.approx([mean + deviation, mean - deviation])
    assert ids.summary(runs).spread["naive"] == pytest.approx(deviation)


def test_random_names_stay_text_in_both_formats():
    rng = np.random.default_rng(0)
    names = [f"n{index}" + "".join(rng.choice(list("\\&%$#_{}~^<>|[]*`\n a"), 12)) for index in range(40)]
    table = pd.DataFrame({"name": names, "strategy": "own", "seed": 0, "task": 0, "accuracy": 0.5, "forgetting": 0})
    latex = ids.format_table(table, "latex").splitlines()[4:-2]
    markdown = ids.format_table(table).splitlines()[2:]
    assert len(latex) == len(markdown) == 40
    for latex_row, markdown_row in zip(latex, markdown, strict=True):
        bare = re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[][*]\}", "", latex_row)
        assert re.fullmatch(r"[\w` ]+ & \$50.0\$ & \$0.0\$ & 1 \\\\", bare)
        assert re.fullmatch(r"\| [\w%#{}^ ]+ \| 50.0 \| 0.0 \| 1 \|", re.sub(r"\\.|&\w+;", "", markdown_row))


def test_figures_are_written_at_a_columns_width(tmp_path):
    figure = ids.plots.accuracy(ids.Run(ids.toys.benchmark(), "moments", name="a<b & $c$").fit(False))
    pdf, svg, png = (
        ids.plots.save_figure(figure, tmp_path / "new" / f"figure.{suffix}") for suffix in ("pdf", "svg", "png")
    )
    assert float(re.search(rb"/MediaBox \[0 0 ([\d.]+)", pdf.read_bytes())[1]) == pytest.approx(3.25 * 72, abs=1)
    root = ElementTree.parse(svg).getroot()
    assert root.get("width") == "312" and "a<b & $c$" in root.itertext()
    with Image.open(png) as image:
        assert image.width == 975 and round(image.info["dpi"][0]) == 300
    assert figure.layout.title.text == "Accuracy on all classes seen"
