"""Make the pictures in nbs/images again: the quick start is run in real JupyterLab, then each panel is opened.

python scripts/screenshots.py
"""

import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))
from lab import click_button, draw_sketch, open_tab, set_slider, start_jupyterlab  # noqa: E402


def save_screenshot(panel, name: str) -> None:
    panel.page.mouse.move(0, 0)
    panel.page.wait_for_timeout(2500)
    panel.screenshot(path=(path := ROOT / "nbs" / "images" / f"{name}.png"))
    Image.open(path).convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=2).save(path, optimize=True)


with tempfile.TemporaryDirectory() as scratch, start_jupyterlab(Path(scratch), height=900) as lab:
    shutil.copy(ROOT / "nbs" / "tutorials" / "00_quick_start.ipynb", scratch)
    lab.open_notebook("00_quick_start.ipynb")
    lab.execute_command("application:toggle-left-area")
    lab.execute_command("notebook:run-all-cells")
    panel = lab.page.locator(".ids-panel").first
    lab.page.locator(".jp-Cell", has_text="ids.panels.Dashboard").first.scroll_into_view_if_needed()
    expect(panel).to_contain_text("Finished", timeout=3_600_000)
    panel.get_by_label("Run", exact=True).select_option("naive")
    save_screenshot(panel, "dashboard")
    open_tab(panel, "Task")
    save_screenshot(panel, "stepper")
    open_tab(panel, "Buffer")
    save_screenshot(panel, "buffer")
    open_tab(panel, "Diagnostics")
    panel.get_by_label("Run", exact=True).select_option("naive")
    save_screenshot(panel, "diagnostics")
    open_tab(panel, "Inside")
    draw_sketch(panel, [(85, 15), (150, 80), (108, 80), (108, 155), (62, 155), (62, 80), (20, 80)])
    click_button(panel, "Teach sketch")
    save_screenshot(panel, "inside")
    open_tab(panel, "Forgetting")
    set_slider(panel, "After task", 2)
    panel.get_by_label("Run", exact=True).select_option("replay")
    lab.execute_command("apputils:change-theme", theme="JupyterLab Dark")
    save_screenshot(panel, "forgetting")
    lab.execute_command("apputils:change-theme", theme="JupyterLab Light")
    lab.open_new_notebook()
    for name, source in {"explorer": "ShapeExplorer()", "launcher": "Launcher()"}.items():
        panel = lab.run_cell(f"import idsprites_nb as ids; ids.panels.{source}").locator(".ids-panel").first
        if name == "launcher":
            panel.get_by_text("Options").click()
            open_tab(panel, "replay")
        save_screenshot(panel, name)
