"""Run the manual's code, and write its output and plots back: `python docs/write_guides.py`.

A `text` block holds what the `python` block before it prints. `text varies` marks random rows or
noise. An image that follows holds the block's figure. Name pages to rewrite only those.
"""

import contextlib
import io
import re
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(\n```text(?P<varies> varies)?\n(?P<output>.*?)^```\n)?"
    r"(\n!\[[^\]]*\]\((?P<image>[^)]+)\))?",
    re.M | re.S,
)


class Result(NamedTuple):
    example: re.Match
    printed: str
    figure: Figure | None


def examples(page):
    return list(EXAMPLE.finditer(page.read_text("utf-8")))


def run(page):
    """Each of a page's blocks in turn, in an empty folder. A warning is an error."""
    plt.switch_backend("agg")
    names = {}
    wide = pd.option_context("display.width", 110, "display.max_columns", 20)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), wide:
        for example in examples(page):
            printed = io.StringIO()
            with contextlib.redirect_stdout(printed), warnings.catch_warnings(action="error"):
                exec(compile(example["code"], page.name, "exec"), names)
            yield Result(example, printed.getvalue(), plt.gcf() if plt.get_fignums() else None)
            plt.close("all")


def rewrite(page):
    text, outputs = page.read_text("utf-8"), []
    for example, printed, figure in run(page):
        if example["output"] is not None:
            outputs.append((*example.span("output"), re.sub(r" +$", "", printed, flags=re.M)))
        if example["image"] and figure:
            figure.savefig(page.parent / example["image"], dpi=90)
    for start, stop, printed in reversed(outputs):
        text = text[:start] + printed + text[stop:]
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        rewrite(page)
