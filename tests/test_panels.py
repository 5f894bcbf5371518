"""Panels as Python objects, without a browser."""

import threading
import time

import ipywidgets
import pytest

import idsprites_nb as ids
from idsprites_nb.storage.writer import RunWriter


@pytest.mark.parametrize("name", ["Dashboard", "Diagnostics", "Forgetting", "Inside", "Launcher", "ShapeExplorer"])
def test_a_closed_panel_leaves_no_widget_open(name):
    opened = []
    args = [] if name in ("Launcher", "ShapeExplorer") else [ids.toys.run("moments").step()]
    ipywidgets.Widget.on_widget_constructed(opened.append)
    try:
        getattr(ids.panels, name)(*args).close()
    finally:
        ipywidgets.Widget.on_widget_constructed(None)
    assert opened and [type(widget).__name__ for widget in opened if widget.comm] == []


def test_only_the_failed_run_is_set_aside_and_can_be_tried_again():
    class Flaky(ids.strategies.Naive):
        def before_task(self, task):
            super().before_task(task)
            if task.index == 1 and not attempts:
                attempts.append(task.index)
                raise MemoryError

    attempts = []
    runs = [ids.toys.run(Flaky()), ids.toys.run("naive")]
    dashboard = ids.panels.Dashboard(runs, start=True)
    with pytest.raises(MemoryError):
        dashboard.wait()
    assert [run.status for run in runs] == ["failed", "finished"]
    dashboard.controls.run.click()
    dashboard.wait()
    assert dashboard.controls.status.value.startswith("<b>Finished")
    dashboard.close()


def test_a_file_is_refused_and_not_waited_for(tmp_path):
    (tmp_path / "sweep.csv").touch()
    with pytest.raises(ids.FolderError, match="is a file"):
        ids.panels.Dashboard(tmp_path / "sweep.csv")


def test_training_can_start_while_a_panel_reads_the_folder(tmp_path, monkeypatch):
    run = ids.toys.run("moments", tmp_path).step()
    is_reading = threading.Event()
    read_header = RunWriter.read_header

    def read_header_slowly(writer):
        if threading.current_thread() is reader:
            is_reading.set()
            time.sleep(0.3)
        return read_header(writer)

    monkeypatch.setattr(RunWriter, "read_header", read_header_slowly)
    reader = threading.Thread(target=run.refresh)
    reader.start()
    assert is_reading.wait(30)
    assert run.step().done == 2
    reader.join()
