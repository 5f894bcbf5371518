"""Checks that train for minutes or need a peer: `make test-slow`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import create_small_strategy
from lab import CURRENT_WIDGET, start_jupyterlab
from playwright.sync_api import expect
from scipy.stats import ks_2samp

import idsprites_nb as ids
from idsprites_nb.data.images import convert_image
from idsprites_nb.rendering.shapes import compute_area_and_centroid

pytestmark = pytest.mark.slow
NBS = Path(__file__).parents[1] / "nbs"


def test_both_halves_overlap_the_authors_at_256_px():
    import idsprites

    np.random.seed(0)
    peer = idsprites.InfiniteDSprites(img_size=256)
    overlaps = []
    for _ in range(200):
        f = peer.sample_factors()
        reference = peer.draw(f)[0]
        ours = ids.render(f.shape[None], f.scale, f.orientation, f.position_x, f.position_y, size=256)[0, 0].numpy()
        halves = [(ours > 0.83, reference > 0.83), (ours < 0.33, reference < 0.33)]
        overlaps.append([(a & b).sum() / (a | b).sum() for a, b in halves])
    print("mean IoU", np.mean(overlaps, axis=0), "least", np.min(overlaps, axis=0))
    assert (np.mean(overlaps, axis=0) > 0.93).all()


def test_shape_statistics_agree_with_the_authors():
    import idsprites

    def compute_statistics(outline):
        perimeter = np.linalg.norm(outline - np.roll(outline, 1, axis=1), axis=0).sum()
        return compute_area_and_centroid(outline)[0], perimeter, np.linalg.norm(outline, axis=0).max(), *outline.max(1)

    np.random.seed(0)
    reference = np.array([compute_statistics(shape) for shape in idsprites.InfiniteDSprites(shapes=1500).shapes])
    ours = np.array([compute_statistics(shape) for shape in ids.sample_shapes(1500)])
    print("means", ours.mean(0), reference.mean(0), "distances", ks_2samp(ours, reference).statistic)
    assert (ks_2samp(ours, reference).statistic < 0.08).all() and np.allclose(
        ours.mean(0), reference.mean(0), rtol=0.02
    )


def test_naive_forgets_while_replay_and_disentangled_remember(tmp_path):
    rows = ids.sweep(
        ids.Benchmark.preset("quick", tasks=5), ["naive", "replay", "disentangled"], seeds=[11], folder=tmp_path
    )
    final = ids.summary(rows).accuracy
    assert rows.query("name == 'naive' and task > 0").current_accuracy.mean() >= 0.9
    assert final["naive"] < 0.3 and final["replay"] >= 0.85 and final["disentangled"] >= 0.7


def test_a_real_frozen_backbone_resumes_and_equals_timms_own_pipeline(tmp_path):
    import timm

    backbone = ids.load_backbone("resnet18.a1_in1k", frozen=True)
    image = ids.sheet(ids.render(ids.sample_shapes(1), color="gold", size=224))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=backbone.model) | {"crop_pct": 1.0})
    expected = backbone.model.eval()(transform(image)[None])
    torch.testing.assert_close(backbone(convert_image(image)[None]), expected, atol=1e-3, rtol=1e-3)
    ids.Run(ids.toys.benchmark(values=2), "slda", folder=tmp_path, backbone=backbone).step()
    assert ids.Run.load(tmp_path).fit(progress=False).done == 3


def test_naive_still_learns_its_tenth_task():
    run = ids.Run(ids.Benchmark.preset("quick", tasks=10, epochs=2), "naive").fit(progress=False)
    assert run.metrics.current_accuracy.iloc[-3:].min() >= 0.9


@pytest.mark.parametrize("name", [name for name in ids.strategies.STRATEGIES if name not in ("joint", "bic")])
def test_a_thousand_tasks_run_on_constant_work(name):
    strategy = create_small_strategy(name, budget=16) if name == "gdumb" else create_small_strategy(name)
    tiny = {"classes_per_task": 1, "values": 2, "size": 8, "test_cap": 20, "eval_every": 250}
    metrics = ids.toys.run(strategy, tasks=1000, **tiny).fit(progress=False).metrics
    assert len(metrics) == 1000 and metrics.train_samples[50:].nunique() == 1


@pytest.mark.parametrize("path", sorted(NBS.glob("tutorials/*.ipynb")), ids=lambda path: path.stem)
def test_a_tutorial_runs_top_to_bottom_in_jupyterlab(path, tmp_path):
    for folder in ("tutorials", "images"):
        shutil.copytree(NBS / folder, tmp_path / folder)
    with start_jupyterlab(tmp_path, height=8000) as lab:  # tall enough for every cell to be drawn
        lab.open_notebook(f"tutorials/{path.name}")
        lab.execute_command("notebook:clear-all-cell-outputs")
        lab.execute_command("notebook:run-all-cells")
        cells = lab.page.evaluate(f"{CURRENT_WIDGET}.content.model.toJSON().cells")
        assert all(cell["execution_count"] for cell in cells if cell["cell_type"] == "code")
        assert not [out for cell in cells for out in cell.get("outputs", []) if out["output_type"] == "error"]
        source = path.read_text("utf-8")
        panels = lab.page.locator(".jp-OutputArea .ids-panel")
        if "#| eval: false" in source and "ids.panels" in source:
            expect(panels.first).to_be_visible()
        if "start=True" in source:
            expect(panels.first).to_contain_text("Finished", timeout=900_000)
        expect(lab.page.locator(".ids-error")).to_have_count(0)
        lab.page.screenshot(path=tmp_path / "page.png")
