"""Build the site into _docs/ from the notebooks' stored outputs, check its links, and write README.md."""

import ast
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import plotly.io
import plotly.offline
from fastcore.nbio import mk_cell, read_nb, write_nb
from nbdev import processors
from nbdev.frontmatter import FrontmatterProc
from nbdev.process import NBProcessor, Processor

ROOT = Path(__file__).parents[1]
STAGE = ROOT / "_proc"
SITE = ROOT / "_docs"


def ignore_generated_files(directory: str, names: list[str]) -> list[str]:
    "Return hidden files, and the run directories that notebooks have written."
    return [name for name in names if name.startswith(".") or (name == "runs" and Path(directory).name != "nbs")]


def write_readme() -> None:
    cells = nbformat.read(ROOT / "nbs" / "index.ipynb", 4).cells
    parts = [c.source if c.cell_type == "markdown" else f"```python\n{c.source}\n```" for c in cells]
    text = re.sub(r"\]\((?!http)", "](nbs/", "\n\n".join(parts).replace("#| eval: false\n", ""))
    (ROOT / "README.md").write_text(f"<!-- Written from nbs/index.ipynb by `make docs`. -->\n{text}\n", "utf-8")


def get_quarto_command() -> list[str]:
    if shutil.which("quarto"):
        return ["quarto"]
    if not shutil.which("micromamba"):
        sys.exit("The site needs Quarto. Install it from https://quarto.org, or put micromamba on the PATH.")
    prefix = ["--prefix", str(ROOT / ".quarto-env")]
    if not (ROOT / ".quarto-env").exists():
        subprocess.run(["micromamba", "create", "--yes", "--quiet", *prefix, "-c", "conda-forge", "quarto"], check=True)
    return ["micromamba", "run", *prefix, "quarto"]


def list_definitions(node: ast.AST, prefix: str = "") -> list[str]:
    "The functions, classes and methods under `node`, named as nbdev's links name them."
    result = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.FunctionDef | ast.ClassDef)]
    inner = [
        name
        for child in result
        if isinstance(child, ast.ClassDef)
        for name in list_definitions(child, f"{child.name}.")
    ]
    return [(prefix + child.name).lower() for child in result] + inner


class ShowSource(Processor):
    "Show exported code itself, where nbdev would show only signatures: the prose around it explains the code."

    def begin(self) -> None:
        for index, cell in reversed(list(enumerate(self.nb.cells))):
            if "export" in cell.directives_ and not re.search("^(import|from) ", cell.source, re.MULTILINE):
                anchors = " ".join(f"[]{{#{name}}}" for name in dict.fromkeys(list_definitions(ast.parse(cell.source))))
                self.nb.cells.insert(index, mk_cell(anchors, "markdown"))
                del cell.directives_["export"]


def prepare_page(page: Path) -> None:
    "Apply nbdev's front matter, directives and links."
    notebook = read_nb(page)
    title, summary, *rest = notebook.cells[0].source.split("\n\n", 2)  # nbdev drops what follows the summary
    notebook.cells[:1] = [mk_cell(text, "markdown") for text in (f"{title}\n\n{summary}", *rest)]
    steps = [FrontmatterProc, ShowSource, processors.rm_export, processors.hide_, processors.add_links]
    NBProcessor(nb=notebook, procs=steps, rm_directives="quarto").process()
    write_nb(notebook, page)


def show_html_offline(page: Path) -> None:
    "Embed HTML outputs as raw blocks. As outputs, they make Quarto load jQuery and RequireJS from the network."
    notebook = nbformat.read(page, 4)
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        if html := output.get("data", {}).get("text/html"):
            output.data = {"text/markdown": f"```{{=html}}\n{html}\n```"}
    nbformat.write(notebook, page)


def render_figure(figure: dict) -> str:
    "Return HTML for `figure`, without the toolbar, which would cover its title on a phone."
    settings = {"full_html": False, "include_plotlyjs": False, "validate": False, "default_height": None}
    return plotly.io.to_html(figure, config={"displayModeBar": False}, **settings)


def show_figures_offline(page: Path) -> None:
    "Replace each stored figure by HTML that loads the site's one copy of plotly.js."
    notebook = nbformat.read(page, 4)
    library = os.path.relpath(STAGE / "plotly.min.js", page.parent)
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        if figure := output.get("data", {}).get("application/vnd.plotly.v1+json"):
            load = f'<script src="{library}"></script>' if library else ""
            output.data = {"text/html": load + render_figure(figure)}
            library = ""
    nbformat.write(notebook, page)


def enable_search_from_disk() -> None:
    "Make Quarto's search import its index as a script, since a page that is opened from disk may not fetch a file."
    (SITE / "search.js").write_text(f"window.searchIndex = {(SITE / 'search.json').read_text('utf-8')}", "utf-8")
    path = SITE / "site_libs" / "quarto-search" / "quarto-search.js"
    source = path.read_text("utf-8")
    load_index = """new Promise((resolve) => {
      const onload = () => resolve(Response.json(window.searchIndex));
      document.head.append(Object.assign(document.createElement("script"), { src: offsetURL("search.js"), onload }));
    })"""
    replacements = {
        'window.location.protocol === "file:" && !shownWarning': "false",
        'fetch(offsetURL("search.json"))': load_index,
    }
    for old, new in replacements.items():
        if old not in source:
            sys.exit(f"{path} no longer has {old}; update enable_search_from_disk for this version of Quarto")
        source = source.replace(old, new)
    path.write_text(source, "utf-8")


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.links = []
        self.anchors = {""}
        self.remote_resources = []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag: str, attrs: list) -> None:
        self.links += [value for name, value in attrs if name in ("href", "src") and value]
        resources = [value for name, value in attrs if name == "src" or (tag, name) == ("link", "href")]
        self.remote_resources += [value for value in resources if urlsplit(value or "").netloc]
        self.anchors |= {value for name, value in attrs if name == "id"}


def find_broken_links() -> list[str]:
    pages = {path: Page(path) for path in SITE.rglob("*.html")}
    broken = []
    for path, page in pages.items():
        broken += [f"{path.relative_to(SITE)} needs the network for {url}" for url in page.remote_resources]
        for link in (link for link in map(urlsplit, page.links) if not link.scheme):
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            if not target.exists() or (target in pages and link.fragment not in pages[target].anchors):
                broken.append(f"{path.relative_to(SITE)}: {link.geturl()}")
    return broken


if __name__ == "__main__":
    write_readme()
    command = get_quarto_command()
    for directory in (STAGE, SITE):
        shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(ROOT / "nbs", STAGE, ignore=ignore_generated_files)
    (STAGE / "plotly.min.js").write_text(plotly.offline.get_plotlyjs(), "utf-8")
    for notebook in STAGE.rglob("*.ipynb"):
        prepare_page(notebook)
        show_figures_offline(notebook)
        show_html_offline(notebook)
    subprocess.run([*command, "render", str(STAGE), "--no-execute", "--log-level", "warning"], check=True)
    shutil.move(STAGE / "_docs", SITE)
    enable_search_from_disk()
    if broken := find_broken_links():
        sys.exit("Broken links:\n" + "\n".join(broken))
    print(f"Built {SITE / 'index.html'}")
