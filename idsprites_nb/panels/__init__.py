"""JupyterLab panels. Each works alone in one line, and `Dashboard` composes them."""

from idsprites_nb.panels.buffer import BufferViewer
from idsprites_nb.panels.dashboard import Dashboard
from idsprites_nb.panels.diagnostics import Diagnostics
from idsprites_nb.panels.explorer import ShapeExplorer
from idsprites_nb.panels.forgetting import Forgetting
from idsprites_nb.panels.inside import Inside
from idsprites_nb.panels.launcher import Launcher
from idsprites_nb.panels.stepper import TaskStepper

__all__ = ["BufferViewer", "Dashboard", "Diagnostics", "Forgetting", "Inside", "Launcher", "ShapeExplorer", "TaskStepper"]
