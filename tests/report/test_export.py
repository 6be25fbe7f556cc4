import csv
import io
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import survquant as sq
from survquant.report.saving import RECORD, save

TEXT = st.text(st.sampled_from("a1 =+-@\"',|\\`*_[]()<>&#$%^~{}!:/."), min_size=1, max_size=8)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_duration_keeps_its_unit_in_csv(tmp_path):
    table = pd.DataFrame({"id": [1, 2], "followed": pd.to_timedelta([1.5, None], unit="D")})
    sq.export(table, tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text().splitlines()[1:] == ['1,"1 days 12:00:00"', "2,"]


def test_csv_cells_cannot_run_and_numbers_stay_numbers():
    labels = ["=1+1", "+x", "-x", "@x", " =x", "\tx", "-1.5", "a=b", None]
    table = pd.DataFrame({"=name": labels, "kind": pd.Categorical(labels), "value": -0.25})
    header, *rows = csv.reader(io.StringIO(sq.table_text(table, "csv")))
    expected = ["'=1+1", "'+x", "'-x", "'@x", "' =x", "'\tx", "-1.5", "a=b", ""]
    assert header == ["'=name", "kind", "value"]
    assert rows == [[text, text, "-0.25"] for text in expected]


@settings(max_examples=150)
@given(TEXT.filter(lambda text: text == text.strip()))
def test_markdown_shows_any_label_as_typed(label):
    text = sq.table_text(pd.DataFrame({"term": [label], "n": [1]}), "markdown")
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    cell = [token for token in tokens if token.type == "inline"][2]
    assert [(child.type, child.content) for child in cell.children] == [("text", label)]


@given(TEXT)
def test_latex_leaves_no_sign_active(label):
    line = sq.table_text(pd.DataFrame({"term": [label]}), "latex").splitlines()[4]
    escapes = r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[\[\]*]\}|(?<=[-,'])\{\}"
    assert not re.search(r"[\\&%$#_{}^~<>|\[\]*]", re.sub(escapes, "", line.removesuffix(r" \\")))


def test_latex_table():
    table = pd.DataFrame({"term": ["a_b"], "estimate": [-1.23456], "p_value": [0.04321]})
    assert sq.table_text(table, "latex").splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"Variable & Estimate & p \\",
        r"\midrule",
        r"a\_b & $-$1.235 & 0.043 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_any_model_and_figure_can_be_saved(lung, tmp_path):
    fit = sq.kaplan_meier("Surv(time, event) ~ sex", lung)
    for name in ("t.csv", "t.tsv", "t.parquet"):
        saved = sq.read_table(sq.export(fit, tmp_path / name))
        np.testing.assert_allclose(saved["estimate"], fit.table()["estimate"], rtol=1e-15)
    figure = fit.plot()
    for name, start in {"f.svg": b"<?xml", "f.pdf": b"%PDF", "f.PNG": b"\x89PNG"}.items():
        assert sq.export(figure, tmp_path / name).read_bytes().startswith(start)
    with pytest.raises(sq.InputError, match="must end with"):
        sq.export(fit, tmp_path / "t.png")


def test_a_matrix_keeps_its_row_labels(lung):
    covariance = sq.cox("Surv(time, event) ~ age + sex", lung).covariance
    assert sq.table_text(covariance, "csv").splitlines()[1].startswith('"age",')


def test_a_new_report_replaces_the_old_one_and_nothing_else(tmp_path):
    save(tmp_path, {"a.csv": b"1", "stale.csv": b"1", "edited.csv": b"1"}, family="report")
    save(tmp_path, {"screen.csv": b"1"})
    (tmp_path / "edited.csv").write_bytes(b"mine")
    (tmp_path / "notes.txt").write_bytes(b"mine")
    save(tmp_path, {"a.csv": b"2"}, family="report")
    found = contents(tmp_path)
    del found[RECORD]
    assert found == {"a.csv": b"2", "screen.csv": b"1", "edited.csv": b"mine", "notes.txt": b"mine"}


@pytest.mark.parametrize("kind", ["foreign", "edited", "link", "folder", "input"])
def test_only_our_own_untouched_files_are_replaced(kind, tmp_path):
    folder, target = tmp_path / "out", tmp_path / "out" / "b.csv"
    save(folder, {"a.csv": b"old"} | ({} if kind == "foreign" else {"b.csv": b"old"}))
    if kind in ("foreign", "edited"):
        target.write_bytes(b"mine")
    elif kind != "input":
        moved = target.replace(tmp_path / "elsewhere")
        target.symlink_to(moved) if kind == "link" else target.mkdir()
    inputs = [folder / ".." / "out" / "b.csv"] * (kind == "input")
    with pytest.raises(sq.InputError, match=r"b\.csv"):
        save(folder, {"a.csv": b"new", "b.csv": b"new"}, inputs=inputs)
    assert (folder / "a.csv").read_bytes() == b"old"
    assert target.is_dir() or target.read_bytes() != b"new"


@pytest.mark.parametrize("failing", range(1, 7))
def test_an_interruption_at_any_rename_leaves_the_earlier_output(failing, tmp_path, monkeypatch):
    save(tmp_path, {"a.csv": b"old", "stale.csv": b"old"}, family="report")
    before, calls, replace = contents(tmp_path), [], Path.replace

    def interrupted(source, target):
        calls.append(replace(source, target))
        if len(calls) == failing:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save(tmp_path, {"a.csv": b"new", "b.csv": b"new"}, family="report")
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_no_new_folder(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(OSError, match="No space"):
        save(tmp_path / "new" / "report", {"a.csv": b"1"})
    assert contents(tmp_path) == {}


def test_exports_to_one_folder_at_once_are_all_recorded(tmp_path, monkeypatch):
    def slowly(path, content, write=Path.write_bytes):
        time.sleep(0.01)  # between reading the record and writing it
        return write(path, content)

    def export(name):
        return sq.export(pd.DataFrame({"a": [1]}), tmp_path / "new" / name)

    monkeypatch.setattr(Path, "write_bytes", slowly)
    names = [f"{at}.csv" for at in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(export, names * 2))
    assert set(contents(tmp_path / "new")) == {RECORD, *names}
    assert all(map(export, names))


def test_a_record_cannot_reach_outside_its_folder(tmp_path):
    save(tmp_path / "out", {"a.csv": b"1"}, family="report")
    (tmp_path / "a.csv").write_bytes(b"1")
    record = tmp_path / "out" / RECORD
    record.write_text(record.read_text().replace('"a.csv"', '"../a.csv"'))
    save(tmp_path / "out", {"b.csv": b"1"}, family="report")
    assert (tmp_path / "a.csv").exists()
    record.write_text("[1]")
    with pytest.raises(sq.InputError, match="damaged"):
        save(tmp_path / "out", {"b.csv": b"2"})


def test_cells_that_are_no_single_value_are_exported_as_text(tmp_path):
    table = pd.DataFrame({"hits": [["a", "b"], None], "band": pd.cut([1, 3], [0, 2, 4])})
    assert sq.table_text(table, "csv").splitlines()[1:] == [
        """"['a', 'b']","(0, 2]\"""",
        ',"(2, 4]"',
    ]
    stored = pd.read_parquet(sq.export(table, tmp_path / "table.parquet"))
    assert list(stored["hits"][0]) == ["a", "b"]
    assert list(stored["band"]) == ["(0, 2]", "(2, 4]"]
