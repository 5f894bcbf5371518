"""Real JupyterLab on loopback, driven by headless Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
CURRENT_WIDGET = "window.jupyterapp?.shell.currentWidget"


@contextmanager
def launch_chromium():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert path, "The browser tests need chromium or google-chrome on PATH"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=OFFLINE_FLAGS) as browser,
    ):
        yield browser


class Lab:
    def __init__(self, root, page):
        self.root = root
        self.page = page

    def open_notebook(self, name):
        self.execute_command("docmanager:open", path=name)
        context = f"{CURRENT_WIDGET}?.sessionContext"
        self.page.wait_for_function(f"{context}?.path == '{name}' && {context}.session?.kernel?.status == 'idle'")

    def open_new_notebook(self):
        notebook = nbformat.v4.new_notebook(metadata={"kernelspec": {"name": "python3", "display_name": "Python"}})
        nbformat.write(notebook, self.root / "scratch.ipynb")
        self.open_notebook("scratch.ipynb")

    def execute_command(self, name, wait=True, **args):
        script = """([name, args, wait]) => {
            const done = window.jupyterapp.commands.execute(name, args);
            return wait && done.then(() => 0);
        }"""
        self.page.evaluate(script, [name, args, wait])

    def run_cell(self, source, cell=0, wait=True):
        "Put `source` in a cell, run it, and return the cell's output area."
        self.page.evaluate(
            f"""([source, index]) => {{
                const book = {CURRENT_WIDGET}.content, model = book.model.sharedModel;
                while (model.cells.length <= index) model.addCell({{cell_type: 'code'}});
                model.cells[index].setSource(source);
                book.activeCellIndex = index;
            }}""",
            [source, cell],
        )
        self.execute_command("notebook:run-cell", wait)
        return self.page.locator(f".jp-Cell[data-windowed-list-index='{cell}'] .jp-OutputArea:visible")

    def evaluate_in_kernel(self, expression):
        "Evaluate in the kernel, as another cell would."
        code = f"import json; print(json.dumps({expression}))"
        script = f"""async code => {{
            let out = '';
            const future = {CURRENT_WIDGET}.sessionContext.session.kernel.requestExecute({{code}});
            future.onIOPub = message => out += message.content.text ?? message.content.evalue ?? '';
            await future.done;
            return out;
        }}"""
        return json.loads(self.page.evaluate(script, code))


@contextmanager
def start_jupyterlab(root, width=1366, height=768):
    token = secrets.token_hex()
    home = root / ".jupyter"
    directories = {
        f"JUPYTER{part}_DIR": str(home / part) for part in ("_RUNTIME", "_CONFIG", "LAB_SETTINGS", "LAB_WORKSPACES")
    }
    notification_settings = (
        home / "LAB_SETTINGS" / "@jupyterlab" / "apputils-extension" / "notification.jupyterlab-settings"
    )
    notification_settings.parent.mkdir(parents=True)
    notification_settings.write_text('{"fetchNews": "false"}')
    flags = [
        *["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--IdentityProvider.token={token}"],
        *["--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"],
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (root / "lab.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *flags], cwd=root, env=os.environ | directories, stderr=log
        )
    try:
        while not (info := [text for file in home.glob("*/jpserver-*.json") if (text := file.read_text())]):
            assert server.poll() is None, (root / "lab.log").read_text()
            time.sleep(0.2)
        time.sleep(0.5)
        with launch_chromium() as browser:
            page = browser.new_page(viewport={"width": width, "height": height})
            page.set_default_timeout(90_000)
            page.goto(f"{json.loads(info[0])['url']}lab?token={token}")
            page.wait_for_function("window.jupyterapp?.restored.then(() => true)")
            page.locator(".jp-Launcher").wait_for()
            yield Lab(root, page)
    finally:
        server.terminate()
        server.wait()


def click_button(panel, label):
    panel.get_by_role("button", name=label).locator("visible=true").last.click()


def open_tab(panel, title):
    panel.locator(".lm-TabBar-tabLabel", has_text=title).click()


def set_slider(panel, label, value):
    readout = panel.locator(".widget-slider:visible", has_text=label).first.locator(".widget-readout")
    readout.fill(str(value))
    readout.press("Enter")


def draw_sketch(panel, corners):
    canvas = panel.locator("canvas.ids-sketch")
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    mouse = panel.page.mouse
    mouse.move(box["x"] + corners[0][0], box["y"] + corners[0][1])
    mouse.down()
    for x, y in corners[1:]:
        mouse.move(box["x"] + x, box["y"] + y, steps=3)
    mouse.up()


def get_plot_shares(scope):
    "Return each visible plot area's share of the width of its box."
    script = (
        "plots => plots.map(plot => plot.querySelector('.nsewdrag').getBBox().width / plot.parentElement.clientWidth)"
    )
    return scope.locator(".js-plotly-plot:visible").evaluate_all(script)


def get_line_looks(plot):
    "Return the marker and dashes of each line that is drawn, which is what tells it from others without colour."
    script = (
        "plot => plot._fullData.filter(t => t.visible === true && t.marker).map(t => t.marker.symbol + t.line.dash)"
    )
    return plot.evaluate(script)
