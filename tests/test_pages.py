"""The report and the site's figures in a browser, at the widths of a laptop and a phone."""

import re
import sys
from pathlib import Path

import pytest
from lab import get_line_looks, get_plot_shares, launch_chromium
from PIL import Image
from playwright.sync_api import expect
from plotly.offline import get_plotlyjs

import idsprites_nb as ids

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
from build_docs import SITE, render_figure


@pytest.fixture(scope="module")
def page():
    with launch_chromium() as browser:
        yield browser.new_page()


@pytest.fixture(scope="module")
def runs():
    benchmarks = [ids.toys.benchmark(size=size, tasks=2) for size in range(12, 24)]
    return [
        ids.Run(benchmark.replace(seed=seed), "moments", seed).fit(False)
        for benchmark in benchmarks
        for seed in range(3)
    ]


def test_a_report_of_twelve_variants_is_legible_and_has_downloads(page, runs, tmp_path):
    ids.report(runs, tmp_path / "report.html")
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 720})
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator(".legendtext")).to_have_text([f"moments size={size}" for size in range(12, 24)])
        assert min(get_plot_shares(page)) > 0.6
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert len(set(get_line_looks(page.locator(".js-plotly-plot").first))) == 12
    expect(page.locator("body")).to_contain_text("Accuracy matrices of 24 of 36 runs")
    paths = {}
    for label in ("LaTeX", "SVG", "PNG"):
        with page.expect_download() as download:
            page.get_by_text(label, exact=True).click()
        paths[label] = download.value.path()
    assert paths["LaTeX"].read_text("utf-8") == ids.format_table(runs, "latex")
    assert "moments size=23" in paths["SVG"].read_text("utf-8") and Image.open(paths["PNG"]).width == 975


def test_the_pdf_button_prints_one_page_of_a_columns_width(page, runs, tmp_path):
    ids.report(runs[:6], tmp_path / "report.html")
    page.add_init_script("window.print = () => top.printedPage = document.documentElement.outerHTML")
    page.goto((tmp_path / "report.html").as_uri())
    page.get_by_text("PDF", exact=True).click()
    printed_page = page.wait_for_function("window.printedPage").json_value()
    assert "moments size=13" in printed_page
    page.set_content(printed_page)
    (width,) = re.findall(rb"/MediaBox \[0 0 ([\d.]+)", page.pdf(prefer_css_page_size=True))
    assert float(width) == pytest.approx(3.25 * 72, abs=1)


def test_a_figure_of_the_site_keeps_its_width_on_a_phone(page, runs):
    page.set_viewport_size({"width": 390, "height": 720})
    page.set_content(f"<script>{get_plotlyjs()}</script>{render_figure(ids.plots.accuracy(runs).to_dict())}")
    page.locator(".nsewdrag").hover(force=True)
    assert get_plot_shares(page)[0] > 0.6 and not page.locator(".modebar-btn").count()
    plot, legend = (page.locator(selector).bounding_box() for selector in (".nsewdrag", ".legend .bg"))
    assert plot["height"] > 120 and legend["y"] > plot["y"] + plot["height"]


@pytest.mark.slow
def test_every_page_of_the_built_site_fits_a_phone_and_search_works_from_disk(page):
    faults = []
    page.on("pageerror", lambda error: faults.append((page.url, error.message)))
    page.set_viewport_size({"width": 390, "height": 720})
    for path in sorted(SITE.rglob("*.html")):
        page.goto(path.as_uri())
        page.wait_for_function("[...document.querySelectorAll('.plotly-graph-div')].every(plot => plot._fullLayout)")
        if (width := page.evaluate("document.documentElement.scrollWidth")) > 390:
            faults.append((page.url, f"{width} px wide"))
        faults += [(page.url, f"plot area of {share:.0%}") for share in get_plot_shares(page) if share < 0.6]
    assert not faults, "\n".join(map(str, faults))
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto((SITE / "api.html").as_uri())
    page.locator("input.aa-Input").first.fill("plasticity")
    expect(page.locator(".aa-Item").first).to_contain_text("plasticity", ignore_case=True)
