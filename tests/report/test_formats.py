"""Every table has the same cells on the page and in each file."""

import functools
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import survquant as sq
from survquant.report.draft import Table
from survquant.report.formats.images import figure_bytes
from tests.report.cells import Grids, excel_tables, latex_cells, markdown_cells, word_tables

REPORTS = ["lung", "trial", "competing", "genomic", "awkward", "weighted"]
# The page's Cox table also has the average ratios, which have a file of their own.
ALSO_FROM = {"cox": ["weighted_cox", "cox_term_tests"], "fine_gray": ["fine_gray_term_tests"]}


def with_hyphens(rows):
    return [[cell.replace("−", "-").strip() for cell in row] for row in rows]


def is_rounded_from(text, values):
    digits, _, power = text.replace(",", "").partition("e")
    unit = 10.0 ** (int(power or 0) - len(digits.partition(".")[2]))
    return np.any(np.abs(values - float(text.replace(",", ""))) <= 0.5001 * unit)


@pytest.fixture(autouse=True)
def one_picture(monkeypatch):
    """Drawing takes most of the time, and these tests read only the tables."""
    png = functools.cache(lambda: figure_bytes(Figure((1, 1)), ".png"))
    for module in ("formats.word", "formats.excel", "finished_report", "page"):
        monkeypatch.setattr(f"survquant.report.{module}.figure_bytes", lambda *_: png())


@pytest.mark.parametrize("name", REPORTS)
def test_every_format_has_the_same_cells(name, request, tmp_path):
    report = request.getfixturevalue(f"{name}_report")
    formats = ["markdown", "latex", "docx", "xlsx"]
    page = report.write(tmp_path, formats=formats).read_text(encoding="utf-8")
    for found in (word_tables(tmp_path / "report.docx"), excel_tables(tmp_path / "report.xlsx")):
        assert list(map(with_hyphens, found)) == list(map(with_hyphens, Grids(page).tables))
    tables = [b for part in report.sections for b in part.blocks if isinstance(b, Table)]
    on_page = dict(zip([one for one in tables if one.caption], Grids(page).tables, strict=True))
    for table in filter(lambda one: one.name, tables):
        markdown, latex = (
            with_hyphens(read((tmp_path / f"{table.name}{suffix}").read_text(encoding="utf-8")))
            for read, suffix in ((markdown_cells, ".md"), (latex_cells, ".tex"))
        )
        assert markdown == latex == with_hyphens(on_page.get(table, markdown)), table.name
        files = [tmp_path / f"{one}.csv" for one in [table.name, *ALSO_FROM.get(table.name, [])]]
        saved = [pd.read_csv(file).select_dtypes("number") for file in files if file.exists()]
        values = np.concatenate([part.to_numpy(float).ravel() for part in saved])
        # The page gives shares in per cent, log ratios as ratios and person-time in years.
        values = np.concatenate([values, 100 * values, values / 365.25, values / 12])
        values = np.append(values, -values) if "CSV files keep" in report.glosses else values
        values = np.append(values, np.exp(values.clip(max=50)))
        figures = re.compile(r"-?\d[\d,]*\.?\d*(?:e[-+]\d+)?")
        for cell in (cell for row in markdown[1:] for cell in row[1:]):
            if not re.sub(r"to|vs|NR|[ ()%/–†‡§¶]", "", figures.sub("", cell)):
                assert all(is_rounded_from(one, values) for one in figures.findall(cell)), cell


def test_each_ratio_keeps_its_own_p_value(tmp_path):
    formula = "Surv(time, event) ~ treatment + karnofsky"
    report = sq.analyze(formula, "veteran", taus=0.5, replicates=0)
    report.write(tmp_path, formats="latex")
    _, treatment, _ = latex_cells((tmp_path / "cox.tex").read_text(encoding="utf-8"))
    assert treatment[2] == "0.33"
    assert treatment[4] == f"{report.tables['weighted_cox']['p_value'][0]:.2f}" != "0.33"


def test_columns_may_share_a_name():
    table = pd.DataFrame([[1, 2]], columns=["p", "p"])
    assert markdown_cells(sq.table_text(table, "markdown")) == [["p", "p"], ["1", "2"]]
