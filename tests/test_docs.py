"""Runs the Python examples of every page, top to bottom."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {"__name__": "example"}
    for example in EXAMPLE.finditer(text):
        # Padding keeps the page's own line numbers in a traceback.
        padding = "\n" * text.count("\n", 0, example.start(1))
        exec(compile(padding + example[1], str(page), "exec"), names)
    assert "sq" in names
