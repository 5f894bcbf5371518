"""Each panel, used by clicking in real JupyterLab."""

import re
import time
from pathlib import Path

import nbformat
import pytest
from lab import click_button, draw_sketch, get_line_looks, get_plot_shares, open_tab, set_slider, start_jupyterlab
from playwright.sync_api import expect

import idsprites_nb as ids
from idsprites_nb.storage.writer import RunWriter

THREADS = "sorted(t.name for t in threading.enumerate() if t.name.startswith('idsprites'))"
PRELUDE = """
import threading, time, numpy as np, idsprites_nb as ids
gate = threading.Event()
class Slow(ids.strategies.Replay):
    def after_step(self, batch):
        gate.wait(1)
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with start_jupyterlab(tmp_path_factory.mktemp("lab"), 1280, 720) as lab:
        lab.open_new_notebook()
        lab.run_cell(PRELUDE)
        yield lab


def get_curves(panel, chart=0):
    "The names and lengths of the traces that the browser has drawn."
    plot = panel.locator(".js-plotly-plot:visible").nth(chart)
    return plot.evaluate("plot => plot._fullData.map(trace => [trace.name, trace.y?.length ?? 0])")


def wait_until(get_value, expected):
    deadline = time.monotonic() + 60
    while (result := get_value()) != expected and time.monotonic() < deadline:
        time.sleep(0.1)
    assert result == expected


def test_the_first_charts_show_while_their_cell_still_runs(lab):
    wait = "while not os.path.exists('seen'): time.sleep(0.1)"
    source = f"import os; display(ids.panels.Forgetting(ids.toys.run('moments')))\n{wait}"
    panel = lab.run_cell(source, wait=False)
    try:
        expect(panel).to_contain_text("Accuracy on all classes seen")
    finally:
        (lab.root / "seen").touch()


def test_widgets_that_were_created_on_a_busy_page_follow_the_kernel(lab):
    delay_module_loading = """() => {
        const createObjectURL = URL.createObjectURL;
        window.restoreModuleLoading = () => (URL.createObjectURL = createObjectURL);
        const source = blob => `await new Promise(done => setTimeout(done, 2500)); export {default} from "${blob}"`;
        URL.createObjectURL = blob => createObjectURL(new Blob([source(createObjectURL(blob))], {type: blob.type}));
    }"""
    lab.page.evaluate(delay_module_loading)
    try:
        panel = lab.run_cell("run = ids.toys.run('moments').step(); ids.panels.Forgetting(run)")
        wait_until(lambda: get_curves(panel), [["moments", 1]])
    finally:
        lab.page.evaluate("() => void restoreModuleLoading()")
    lab.evaluate_in_kernel("run.step().done")
    wait_until(lambda: get_curves(panel), [["moments", 2]])


def test_dashboard_steps_pauses_stops_and_draws_live(lab):
    panel = lab.run_cell(
        "gate.clear(); runs = [ids.toys.run(Slow()), ids.toys.run('naive')]; ids.panels.Dashboard(runs)"
    )
    panel.get_by_role("button", name="Step").dblclick()
    expect(panel).to_contain_text(re.compile(r"Training · slow · task 0 · loss [\d.]+ · \d+ s left"))
    assert lab.evaluate_in_kernel(f"[runs[0].done, {THREADS}]") == [
        0,
        ["idsprites-train", "idsprites-view"],
    ]  # the kernel is free
    click_button(panel, "Pause")
    expect(panel).to_contain_text("Paused · slow · task 0")
    assert lab.evaluate_in_kernel("gate.set() or time.sleep(0.5) or runs[0].done") == 0
    click_button(panel, "Stop")
    expect(panel).to_contain_text("Ready · 0 of 3")
    click_button(panel, "Step")
    expect(panel).to_contain_text("Ready · 1 of 3")
    wait_until(lambda: get_curves(panel), [["slow", 1], ["naive", 1]])
    click_button(panel, "Run")
    expect(panel).to_contain_text("Finished · 3 of 3")
    wait_until(lambda: get_curves(panel, 1), [["slow", 3], ["naive", 3]])
    assert lab.evaluate_in_kernel("list(runs[0].metrics.loss)") == list(
        ids.toys.run("replay").fit(progress=False).metrics.loss
    )
    assert panel.bounding_box()["height"] < 640

    set_slider(panel, "After task", 1)
    open_tab(panel, "Task")
    expect(panel).to_contain_text("Task 1: 3 new classes")
    open_tab(panel, "Buffer")
    expect(panel).to_contain_text("414 samples held")
    expect(panel.locator("img:visible")).to_have_count(38)
    click_button(panel, "Add tasks")
    expect(panel).to_contain_text("Ready · 3 of 8")


def test_running_the_cell_again_or_closing_leaves_no_thread(lab):
    source = "gate.clear(); panel = ids.panels.Dashboard(ids.toys.run(Slow(), 'again', epochs=50), start=True); panel"
    for _ in range(2):
        expect(lab.run_cell(source)).to_contain_text("Training · slow")
        wait_until(lambda: lab.evaluate_in_kernel(THREADS), ["idsprites-train", "idsprites-view"])
    lab.evaluate_in_kernel("panel.close()")
    wait_until(lambda: lab.evaluate_in_kernel(THREADS), [])


def test_the_slider_follows_the_newest_task_until_it_is_moved(lab):
    panel = lab.run_cell("run = ids.toys.run('moments', tasks=6); ids.panels.TaskStepper(run)")
    for task in range(5):
        click_button(panel, "Step")
        expect(panel).to_contain_text(f"Ready · {task + 1} of 6")
        panel.page.wait_for_timeout(700)  # long enough for the browser to send back a stale value
        expect(panel).to_contain_text(f"Task {task}: 3 new classes", timeout=10_000)
    set_slider(panel, "After task", 2)
    click_button(panel, "Step")
    expect(panel).to_contain_text("Finished · 6 of 6")
    expect(panel).to_contain_text("Task 2: 3 new classes")


def test_the_stepper_shows_an_error_and_keeps_finished_tasks(lab):
    panel = lab.run_cell("""
class Broken(ids.strategies.Naive):
    def before_task(self, task):
        super().before_task(task)
        assert task.index < 2, "<b>no third task</b>"
runs = [ids.toys.run(Broken()), ids.toys.run("naive")]
ids.panels.TaskStepper(runs)""")
    click_button(panel, "Run")
    expect(panel).to_contain_text("broken, seed 0, failed: AssertionError: <b>no third task</b>")
    expect(panel.locator("pre:visible")).to_contain_text("assert task.index < 2")
    expect(panel).to_contain_text("Failed · 2 of 3")
    assert lab.evaluate_in_kernel("runs[1].done") == 3
    expect(panel).to_contain_text("Task 1: 3 new classes")
    expect(panel.locator("figcaption", has_text="→").first).to_be_visible()
    set_slider(panel, "After task", 0)
    expect(panel).to_contain_text("Accuracy by class after task 0")


def test_the_buffer_viewer_pages_and_filters_the_users_images_with_names_as_text(lab):
    panel = lab.run_cell("""
names = ['<img src=x>', '$a$ & "b"', 'c', 'd']
data = [(np.full((8, 12), 60 * k, np.uint8), name) for k, name in enumerate(names)]
test = [(image + 1, name) for image, name in data]
benchmark = ids.Benchmark.from_datasets(data * 30, test, class_order=names, epochs=1)
run = ids.Run(benchmark, ids.strategies.Replay(buffer_size=80), backbone=ids.toys.backbone).fit(progress=False)
ids.panels.BufferViewer(run)""")
    expect(panel).to_contain_text("page 1 of 2 · 80 samples")
    expect(panel.locator(".xtick")).to_have_text(["<img src=x>", '$a$ & "b"', "c", "d"])
    click_button(panel, "Next")
    expect(panel).to_contain_text("page 2 of 2")
    panel.get_by_label("Class", exact=True).fill("<img src=x>")
    expect(panel.locator("figcaption")).to_have_text(["<img src=x>"] * 20)
    panel.get_by_label("Show").select_option("went out")
    expect(panel.locator("figcaption")).to_have_count(10)
    panel.get_by_label("From task").fill("1")
    expect(panel).to_contain_text("No sample matches")
    assert not panel.locator("img[src=x]").count()


def test_forgetting_follows_folders_that_another_process_writes(lab):
    name = "<b>$x$</b>"
    runs = [ids.Run(ids.toys.benchmark(), "moments", s, lab.root / f"sweep/a/seed-{s}", name=name) for s in (0, 1)]
    runs[0].step()
    panel = lab.run_cell("ids.panels.Forgetting('sweep')")
    expect(panel.locator(".ids-legend button")).to_have_text(name)
    expect(panel.locator(".gtitle").last).to_have_text(f"Accuracy matrix: {name}")
    for run in runs:
        run.fit(progress=False)
    wait_until(lambda: [length for _, length in get_curves(panel)], [6, 3])  # the band's outline, and the mean
    wait_until(lambda: [length for _, length in get_curves(panel, 2)], [3, 2, 1])
    expect(panel.locator(".hm image")).to_be_visible()


def test_inside_teaches_forgets_and_recognizes_a_sketch(lab):
    panel = lab.run_cell("run = ids.toys.run('moments', size=48).fit(progress=False); ids.panels.Inside(run)")
    expect(panel).to_contain_text("9 classes in memory")
    panel.get_by_label("Input", exact=True).select_option("an unseen shape")
    set_slider(panel, "Unknown below", 2)
    expect(panel).to_contain_text("Unknown.")
    panel.get_by_label("Name").fill("<i>new</i>")
    click_button(panel, "Teach input")
    expect(panel).to_contain_text("Class <i>new</i>.")
    click_button(panel, "Forget nearest")
    expect(panel).to_contain_text("Unknown.")
    click_button(panel, "Teach sketch")
    expect(panel).to_contain_text("Draw a closed outline")
    draw_sketch(panel, [(20, 20), (150, 20), (150, 60), (60, 60), (60, 150), (20, 150)])
    click_button(panel, "Teach sketch")
    expect(panel).to_contain_text("8 of 8 recognized")
    assert lab.evaluate_in_kernel("len(run.strategy.memory)") == 9
    click_button(panel, "Reset")
    expect(panel).to_contain_text("9 classes in memory")


def test_the_explorer_follows_its_sliders(lab):
    panel = lab.run_cell("ids.panels.ShapeExplorer()")
    image = panel.locator("img").first
    canonical = panel.get_by_alt_text("canonical form")
    assert image.get_attribute("src") != canonical.get_attribute("src")
    for factor, value in {"scale": 1, "orientation": 0, re.compile(r"^x"): 0.5, re.compile(r"^y"): 0.5}.items():
        set_slider(panel, factor, value)
    expect(image).to_have_attribute("src", canonical.get_attribute("src"))
    panel.get_by_label("Shape").first.fill("42")
    panel.get_by_label("Shape").first.press("Enter")
    expect(panel).to_contain_text("The classes of task 4")


def test_the_launcher_runs_what_its_code_says(lab):
    panel = lab.run_cell("launcher = ids.panels.Launcher(); launcher")
    for name in ("naive", "replay", "disentangled", "moments"):
        panel.get_by_label(name, exact=True).click()
    panel.get_by_label("tasks", exact=True).fill("none")
    expect(panel).to_contain_text("tasks must be an integer")
    panel.get_by_label("tasks", exact=True).fill("2")
    panel.get_by_text("Options").click()
    panel.get_by_label("candidates").fill("4")
    expect(panel.locator("pre")).to_contain_text("Moments(candidates=4)")
    code = panel.locator("pre").inner_text()
    panel.get_by_role("button", name="Launch").dblclick()
    expect(panel).to_contain_text("Finished · 2 of 2")
    launched = lab.evaluate_in_kernel("[run.config for run in launcher.runs]")
    expect(lab.run_cell(code)).to_contain_text("Finished · 2 of 2")
    assert lab.evaluate_in_kernel("[run.config for run in runs]") == launched


def test_charts_fit_their_boxes_when_first_shown_and_when_resized(lab):
    def get_overflows():
        script = "plots => plots.map(p => Math.abs(p._fullLayout.width - p.closest('.ids-chart').clientWidth) > 1)"
        return panel.locator(".js-plotly-plot:visible").evaluate_all(script)

    panel = lab.run_cell("ids.panels.Dashboard(ids.toys.run('replay').fit(progress=False))")
    wait_until(get_overflows, [False] * 4)
    for _ in range(2):
        lab.execute_command("application:toggle-left-area")
        wait_until(get_overflows, [False] * 4)
    open_tab(panel, "Buffer")
    wait_until(get_overflows, [False])


def test_charts_keep_zoom_and_hidden_lines_as_tasks_arrive(lab):
    panel = lab.run_cell(
        "runs = [ids.toys.run(name).step() for name in ('naive', 'replay')]; ids.panels.Forgetting(runs)"
    )
    plot = panel.locator(".js-plotly-plot").first
    view = "plot => [plot._fullData[1].visible, plot._fullLayout.yaxis.range]"
    panel.locator(".ids-legend button").last.click()
    wait_until(lambda: plot.evaluate(view)[0], False)
    area = plot.locator(".nsewdrag")
    area.drag_to(area, source_position={"x": 50, "y": 20}, target_position={"x": 50, "y": 90}, force=True)
    wait_until(lambda: plot.evaluate(view)[1][0] > 0, True)
    chosen = plot.evaluate(view)
    lab.evaluate_in_kernel("[run.step().done for run in runs]")
    wait_until(lambda: get_curves(panel)[0], ["naive", 2])
    assert plot.evaluate(view) == chosen


def test_charts_come_back_after_a_reload(lab):
    panel = lab.run_cell(
        "ids.panels.Forgetting(ids.Run(ids.toys.benchmark(), 'moments', name='kept').fit(progress=False))"
    )
    expect(panel).to_contain_text("Accuracy matrix: kept")
    lab.page.evaluate("window.jupyterapp.shell.currentWidget.context.save()")
    lab.page.reload()
    lab.page.wait_for_function("window.jupyterapp?.restored.then(() => true)")
    lab.open_notebook("scratch.ipynb")
    expect(panel).to_contain_text("Accuracy matrix: kept")
    assert get_curves(panel) == [["kept", 3]]


def test_twelve_runs_share_one_legend_that_hides_and_isolates(lab):
    panel = lab.run_cell("""
class Mine(ids.strategies.Naive): pass
runs = [ids.toys.run('moments', size=size) for size in range(12, 20)]
runs += [ids.toys.run(each) for each in ('ewc', ids.strategies.GDumb(max_rounds=1), Mine(), Slow())]
gate.set()
ids.panels.Dashboard([run.step().step() for run in runs])""")
    entries = panel.locator(".ids-legend:visible button")
    expect(entries).to_have_text(
        [f"moments size={size}" for size in range(12, 20)] + ["ewc", "gdumb max_rounds=1", "mine", "slow"]
    )
    plots = [panel.locator(".js-plotly-plot:visible").nth(index) for index in (0, 1)]
    wait_until(lambda: [len(set(get_line_looks(plot))) for plot in plots], [12, 12])
    assert min(get_plot_shares(panel)) > 0.6
    assert entries.last.bounding_box()["y"] < plots[0].bounding_box()["y"]
    assert entries.evaluate_all("all => all.every(e => e.offsetTop + e.offsetHeight <= e.parentElement.offsetTop + 90)")
    for action, count in ((entries.nth(8).click, 11), (entries.nth(3).dblclick, 1), (entries.nth(3).dblclick, 12)):
        action()
        wait_until(lambda: [len(get_line_looks(plot)) for plot in plots], [count, count])


def test_a_dashboard_waits_for_a_sweep_and_lists_its_states(lab):
    panel = lab.run_cell("ids.panels.Dashboard(['later'])")
    expect(panel).to_contain_text("Waiting for a run to start")
    states = {
        name: ids.Run(ids.toys.benchmark(), "moments", folder=lab.root / "later/sweep" / name / "seed-0", name=name)
        for name in "abcd"
    }
    states["a"].fit(False)
    for name in "bcd":
        states[name].step()
    RunWriter(states["b"].folder).write_failure("ValueError: <b>bad</b>")
    with RunWriter(states["c"].folder).hold_lock():
        open_tab(panel, "Runs")
        expect(panel.locator("td:first-child")).to_have_text(["running", "failed", "queued", "finished"])
        expect(panel).to_contain_text("Watching · 6 of 12 tasks done · 1 running · 1 failed · 1 queued · 1 finished")
        expect(panel).to_contain_text("ValueError: <b>bad</b>")
    for name in "bcd":
        states[name].fit(False)
    expect(panel).to_contain_text("Finished · 12 of 12")


def test_requests_that_cannot_be_met_are_notices(lab):
    panel = lab.run_cell("""
data = [(np.random.default_rng(k).random((3, 8, 8), 'float32'), k % 4) for k in range(48)]
benchmark = ids.Benchmark.from_datasets(data[:40], data[40:], classes_per_task=2, epochs=1)
ids.panels.Dashboard(ids.Run(benchmark, 'naive', folder='busy', backbone=ids.toys.backbone))""")
    click_button(panel, "Add tasks")
    expect(panel).to_contain_text("No tasks were added to naive")
    with RunWriter(lab.root / "busy").hold_lock():
        click_button(panel, "Run")
        expect(panel).to_contain_text("naive is being trained elsewhere")
        expect(panel).to_contain_text("Ready · 0 of 2")
    click_button(panel, "Run")
    expect(panel).to_contain_text("Finished · 2 of 2")
    expect(panel.locator(".ids-error")).to_have_count(0)


def test_deleting_a_paused_panels_cell_frees_its_folder(lab):
    source = "ids.panels.Dashboard(ids.toys.run(Slow(), 'deleted'), start=True)"
    panel = lab.run_cell(f"gate.clear(); {source}", cell=1)
    expect(panel).to_contain_text("Training · slow")
    click_button(panel, "Pause")
    expect(panel).to_contain_text("Paused")
    lab.execute_command("notebook:delete-cell")
    expect(lab.run_cell(f"gate.set(); {source}")).to_contain_text("Finished · 3 of 3")


def test_what_is_not_evaluated_says_so(lab):
    panel = lab.run_cell("ids.panels.Dashboard(ids.toys.run('moments', tasks=20, eval_every=10).step().step())")
    expect(panel.locator(".annotation-text:visible")).to_have_text([re.compile("Not evaluated")] * 3)
    open_tab(panel, "Task")
    expect(panel).to_contain_text("grey: not evaluated")


def test_class_names_match_by_part_and_are_shown_whole(lab):
    panel = lab.run_cell("""
names = ['Golden_Retriever', 'Zebra', 'Cafe\\u0301 noir'] + [f'other {k}' for k in range(47)]
data = [(np.random.default_rng(k).random((3, 8, 8), 'float32'), names[k % 50]) for k in range(150)]
benchmark = ids.Benchmark.from_datasets(data[:100], data[100:], classes_per_task=50, class_order=names, epochs=1)
ids.panels.BufferViewer(ids.Run(benchmark, 'replay', backbone=ids.toys.backbone).fit(False))""")
    expect(panel.locator(".xtick").first).to_have_text("Golden_Retriever")
    for query, name in {"zebra": "Zebra", "café": "Cafe\u0301 noir", "golden": "Golden_Retriever"}.items():
        panel.get_by_label("Class", exact=True).fill(query)
        expect(panel.locator("figcaption")).to_have_text([name] * 2)
    assert panel.locator("figcaption").first.evaluate("caption => caption.scrollWidth <= caption.clientWidth")


def test_inside_refuses_bad_edits_and_both_tabs_follow_new_tasks(lab):
    panel = lab.run_cell("ids.panels.Dashboard(ids.toys.run('moments', size=48).fit(False))")
    open_tab(panel, "Inside")
    draw_sketch(panel, [(20, 20), (150, 20), (20, 150), (150, 150)])
    click_button(panel, "Teach sketch")
    expect(panel).to_contain_text("does not cross itself")
    draw_sketch(panel, [(20, 20), (150, 20), (150, 60), (60, 60), (60, 150), (20, 150)])
    for expected in ("Taught sketch", "in the memory already"):
        click_button(panel, "Teach sketch")
        expect(panel).to_contain_text(expected)
    expect(panel).to_contain_text("8 of 8 recognized")
    click_button(panel, "Add tasks")
    click_button(panel, "Run")
    expect(panel).to_contain_text("The run has finished task 7 since your first edit")
    open_tab(panel, "Shapes")
    shape = panel.get_by_label("Shape", exact=True)
    shape.fill("23")
    shape.press("Enter")
    expect(panel).to_contain_text("The classes of task 7")


def test_the_launcher_explains_keeps_and_checks_its_values(lab):
    panel = lab.run_cell("ids.panels.Launcher()")
    expect(panel.locator("label span", has_text=re.compile("^epochs$"))).to_have_attribute(
        "title", "passes over each task"
    )
    panel.get_by_label("tasks", exact=True).fill("7")
    expect(panel.locator("pre")).to_contain_text("tasks=7")
    panel.get_by_label("Preset").select_option("wide")
    expect(panel.locator("pre")).to_contain_text("preset('wide', tasks=7)")
    panel.get_by_text("Options").click()
    open_tab(panel, "benchmark")
    panel.get_by_label("marker_color").fill("0,0,0.5")
    expect(panel.locator("pre")).to_contain_text("marker_color=(0.0, 0.0, 0.5)")
    panel.get_by_label("marker", exact=True).select_option("false")
    panel.get_by_label("moments", exact=True).click()
    expect(panel).to_contain_text("Moments needs one half")
    expect(panel.get_by_role("button", name="Launch")).to_be_disabled()


def test_the_diagnostics_tab_draws_each_question_live(lab):
    panel = lab.run_cell("""
benchmark = ids.toys.benchmark(eval_steps=5)
runs = [ids.Run(benchmark, name, backbone=ids.toys.mlp, diagnostics=True) for name in ('naive', 'moments')]
ids.panels.Dashboard(runs)""")
    open_tab(panel, "Diagnostics")
    titles = panel.locator(".gtitle:visible")
    for task in (0, 1):
        click_button(panel, "Step")
        expect(titles).to_have_text([f"CKA after task {task}: naive", f"Features of task 0 after task {task}: naive"])
    for question, first_title in {
        "Features or head": "Own accuracy",
        "What": "Factors",
        "Plasticity": "Dead units",
        "When": "within tasks",
    }.items():
        click_button(panel, question)
        expect(titles.first).to_contain_text(first_title)
        wait_until(lambda: min(get_plot_shares(panel)) > 0.6, True)
        assert get_curves(panel, 1)[0][0] == "naive"
    panel.get_by_label("Run", exact=True).select_option("moments")
    click_button(panel, "Plasticity")
    expect(panel).to_contain_text("moments has not recorded this")


def test_the_quick_start_ends_with_its_panel_in_view(lab):
    notebook = nbformat.read(Path(__file__).parents[1] / "nbs" / "tutorials" / "00_quick_start.ipynb", 4)
    nbformat.write(notebook, lab.root / "quick_start.ipynb")
    lab.open_notebook("quick_start.ipynb")
    lab.execute_command("notebook:run-all-cells")
    panel = lab.page.locator(".ids-panel:visible").first
    expect(panel).to_contain_text("Training", timeout=180_000)
    expect(panel.locator(".js-plotly-plot").first).to_be_in_viewport(ratio=0.9)
    click_button(panel, "Stop")
