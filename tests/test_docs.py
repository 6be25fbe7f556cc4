"""Runs the Python examples of every page, top to bottom, and checks the outputs shown."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
OUTPUT = re.compile(r"\n\n```text\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {"__name__": "example"}
    for example in EXAMPLE.finditer(text):
        # Padding keeps the page's own line numbers in a traceback.
        padding = "\n" * text.count("\n", 0, example.start(1))
        exec(compile(padding + example[1], str(page), "exec"), names)
        printed = re.sub(r" +\n", "\n", capsys.readouterr().out)
        if shown := OUTPUT.match(text, example.end()):
            assert shown[1] in printed, f"{page.name} should show a part of this:\n{printed}"
    assert "sq" in names
