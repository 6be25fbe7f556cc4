"""Opens reports in headless Chromium, at the widths of a phone and a laptop."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
MEASURE = """
<pre id="found"></pre>
<script>
onload = () => found.textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page, contentWindow: view}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: [...page.images].filter(image => image.naturalWidth > 0).length,
    scripts: page.scripts.length,
    loaded: view.performance.getEntriesByType("resource").map(entry => entry.name),
    findings: page.querySelector(".findings").innerText,
  })));
</script>
"""


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_reports_in_a_browser(lung_report, trial_report, awkward_report, page_of, tmp_path):
    frames, shown = [], []
    for report in (lung_report, trial_report, awkward_report):
        page = html.escape(page_of(report))
        frames += [f'<iframe width="{width}" srcdoc="{page}"></iframe>' for width in (360, 1280)]
        shown += [report] * 2
    holder = tmp_path / "frames.html"
    holder.write_text('<meta charset="utf-8">' + "".join(frames) + MEASURE, encoding="utf-8")
    profile = f"--user-data-dir={tmp_path / 'profile'}"
    command = [CHROMIUM, *FLAGS, profile, "--dump-dom", holder.as_uri()]
    run = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True)
    found = json.loads(html.unescape(re.search(r'<pre id="found">(.*?)</pre>', run.stdout)[1]))
    for page, report in zip(found, shown, strict=True):
        assert (page["overflow"], page["scripts"], page["loaded"]) == (0, 0, [])
        assert page["images"] == len(report.figures) > 0
    assert "the female group lived 156 days longer than the male group" in found[0]["findings"]
    assert "<script>alert(1)</script>" in found[-1]["findings"]
