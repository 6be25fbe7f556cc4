import bz2
import gzip
import lzma
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import survquant as sq

CLEAN = """\
id,time,event,age,arm,site
007,12.5,1,61,placebo,Zürich
012,3.25,0,55,drug,Malmö
103,1007,1,,drug,Genève
104,21.75,0,70,placebo,Zürich
"""
EXPECTED = {
    "id": ["007", "012", "103", "104"],
    "time": [12.5, 3.25, 1007, 21.75],
    "event": [1, 0, 1, 0],
    "age": [61, 55, np.nan, 70],
    "arm": ["placebo", "drug", "drug", "placebo"],
    "site": ["Zürich", "Malmö", "Genève", "Zürich"],
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",,", ",NA,").replace(",", " "),
    "spaces after the rows": CLEAN.replace(",", " ").replace("\n", " \n").replace(" \n", "\n", 1),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "thousands points": EUROPEAN.replace("1007", "1.007"),
    "thousands spaces": EUROPEAN.replace("1007", "1\u00a0007"),
    "thousands commas": CLEAN.replace("1007", '"1,007"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": EUROPEAN.encode("cp1252"),
    "separate accent": CLEAN.replace("ü", "u\u0308", 1),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "padded": CLEAN.replace(",", " , "),
    "quotes everywhere": "".join(
        '"' + line.replace(",,", ",NA,").replace(",", '","') + '"\n' for line in CLEAN.split()
    ),
    "trailing separators in the rows": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "biotab": CLEAN.replace(
        "\n", "\nbarcode,days,vital,years,drug,city\nCDE_ID:,CDE_ID:5,,,,\n", 1
    ),
    "padded quotes": CLEAN.replace(",drug", ', "drug"'),
    "empty rows": CLEAN.replace("012", "\n,,,,,\n   \n012") + "\n\n",
    "title": "Trial 12, final export\n\n" + CLEAN,
    "padded title": "Trial 12,,,,,\nExported,2024-01-31,,,,\n,,,,,\n" + CLEAN,
    "comments": "#ID,Time,Event,Age,Arm,Site\n#1,1,1,1,1,1\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    **{
        f"missing as {marker}": CLEAN.replace(",,", f",{marker},")
        for marker in ["NA", ".", "#N/A", "'--", "[Not Available]", "-", "Unknown", "#DIV/0!"]
    },
}


def assert_clean(frame):
    pd.testing.assert_frame_equal(
        frame.reset_index(drop=True), pd.DataFrame(EXPECTED), check_dtype=False
    )


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "cohort.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return sq.read_table(path, **options)

    return read


@pytest.mark.parametrize("way", SAVED)
def test_text_saved_in_any_way_gives_the_clean_table(read, way):
    assert_clean(read(SAVED[way]))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed_text(tmp_path, suffix, module):
    path = tmp_path / f"cohort.csv.{suffix}"
    path.write_bytes(module.compress(CLEAN.encode()))
    assert_clean(sq.read_table(path))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(sq.InputError, match="Cannot read"):
        sq.read_table(path)


def test_zipped_text(tmp_path):
    with zipfile.ZipFile(tmp_path / "cohort.zip", "w") as archive:
        archive.writestr("cohort.csv", CLEAN)
    assert_clean(sq.read_table(tmp_path / "cohort.zip"))


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        ("xlsx", lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1)),
        ("parquet", lambda frame, path: frame.set_index("id").to_parquet(path)),
        ("dta", lambda frame, path: frame.to_stata(path, write_index=False, version=118)),
        ("sav", pyreadstat.write_sav),
        ("xpt", pyreadstat.write_xport),
    ],
)
def test_binary_formats(tmp_path, suffix, write):
    path = tmp_path / f"cohort.{suffix}"
    write(pd.DataFrame(EXPECTED), str(path))
    assert_clean(sq.read_table(path))
    path.write_bytes(b"not what its name says")
    with pytest.raises(sq.InputError, match="Cannot read"):
        sq.read_table(path)


@pytest.mark.parametrize("suffix", ["xls", "ods", "sas7bdat"])
def test_formats_that_no_dependency_writes(suffix):
    # EXPECTED, as saved by xlwt, odfpy and ReadStat's command line.
    assert_clean(sq.read_table(Path(__file__).with_name("saved") / f"cohort.{suffix}"))


@pytest.mark.parametrize("label", ["≥65", "≤5 µg/L", "€", "É"])
def test_a_lone_symbol_in_utf8_is_not_taken_for_windows_text(read, label):
    assert list(read(f"id,band\n1,{label}\n2,{label}\n")["band"]) == [label] * 2


def test_value_labels_keep_the_order_of_their_codes(tmp_path):
    frame = pd.DataFrame({"arm": [2, 1, 2], "age": [50, 90, 99]})
    labels = {"arm": {1: "placebo", 2: "drug"}, "age": {90: "90 or older", 99: "refused"}}
    path = str(tmp_path / "cohort.sav")
    pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges={"age": [99]})
    table = sq.read_table(path)
    assert list(table["arm"]) == ["drug", "placebo", "drug"]
    assert list(table["arm"].cat.categories) == ["placebo", "drug"]
    np.testing.assert_array_equal(table["age"], [50, 90, np.nan])


def test_workbook_with_two_tables_needs_a_sheet(tmp_path):
    path = tmp_path / "cohort.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"dose": [1.234, 2.5], "typed": ["1,5", 2]}).to_excel(book, sheet_name="a")
        pd.DataFrame(EXPECTED).to_excel(book, sheet_name="b", index=False)
    with pytest.raises(sq.InputError, match="'a', 'b'"):
        sq.read_table(path)
    assert_clean(sq.read_table(path, sheet="b"))
    first = sq.read_table(path, sheet="a")
    assert first[["dose", "typed"]].to_numpy().tolist() == [[1.234, 1.5], [2.5, 2]]
    assert (first.index.name, list(first.index)) == ("row", [2, 3])


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("Title\n\na,b\n1,x\n\n2,y\n", [4, 6]),
        ('a,b\n1,"x\ny"\n2,z\n', [2, 4]),
        ("a,b\r\n1,x\r\n  \r\n2,y\r\n", [2, 4]),
    ],
)
def test_index_holds_line_numbers(read, text, lines):
    index = read(text).index
    assert (index.name, list(index)) == ("line", lines)


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "7"],
        ["1E5", "2E3"],
        ["1.10", "1.1"],
        ["12345678901234567", "12345678901234568"],
        ["0x1F", "0x20"],
    ],
)
def test_ids_are_not_changed_into_numbers(read, cells):
    assert (
        list(read("patient_id,x\n" + "".join(f"{id_},1\n" for id_ in cells))["patient_id"]) == cells
    )


@pytest.mark.parametrize(
    "labels", [["+", "-"], ["None", "chemo"], ["Unknown", "-"], ["−2 µg", "è"]]
)
def test_labels_are_kept(read, labels):
    assert list(read(f"time,x\n1,{labels[0]}\n2,{labels[1]}\n")["x"]) == labels


def test_types_are_judged_on_the_whole_column(read):
    table = read("a,b,c\n" + "1.5,1,-\n" * 2000 + "oops,2.5,3\n")
    assert list(table["a"].iloc[-2:]) == ["1.5", "oops"]
    assert list(table["b"].iloc[-2:]) == [1, 2.5]
    assert table["c"].sum() == 3


def test_stray_cell_is_the_only_one_that_is_not_a_number(read):
    assert list(read("a;b\n1,5;1\n2,25;1\n<0,1;0\n")["a"]) == ["1.5", "2.25", "<0,1"]


@pytest.mark.parametrize(
    ("text", "mark"), [("a;b\n1.234;1\n980;0\n", "."), ("a\tb\n1,234\t1\n980\t0\n", ",")]
)
def test_number_with_two_readings_needs_a_decimal_mark(read, text, mark):
    with pytest.raises(sq.InputError, match=f"'1{mark}234'.*decimal="):
        read(text)
    assert list(read(text, decimal=mark)["a"]) == [1.234, 980]
    assert list(read(text, decimal=".,".replace(mark, ""))["a"]) == [1234, 980]


def test_dates_and_truth_values(read):
    table = read("entry,dead\n2020-01-31,TRUE\n2021-02-01,false\n")
    assert list(table["entry"]) == [pd.Timestamp(2020, 1, 31), pd.Timestamp(2021, 2, 1)]
    assert list(table["dead"]) == [True, False]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("age,time,age\n1,2,3\n", ["age (column 1)", "time", "age (column 3)"]),
        (",time,event\n1,2,1\n", ["column_1", "time", "event"]),
        ("time\tevent\nP1\t2\t1\nP2\t3\t0\n", ["column_1", "time", "event"]),
        ("id,,event\nP1,2,1\n", ["id", "column_2", "event"]),
        ('id,"age\n(years)"\nP1,2\n', ["id", "age (years)"]),
        ("#id,time\nP1,2\n", ["#id", "time"]),
        ("id,2020,2021\nP1,2,3\n", ["id", "2020", "2021"]),
        ("survival time\n1\n2\n3\n", ["survival time"]),
    ],
)
def test_column_names(read, text, names):
    assert list(read(text).columns) == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        (CLEAN + "105,3\n", "Line 6.*2 cells"),
        (CLEAN.replace("3.25", "3,25"), "Line 3.*7 cells"),
        (CLEAN.replace("Malmö", '"Malmö'), "Line 3.*quotation"),
        (CLEAN + "Total,1044.5,2,,,\n", "line 6.*'Total'"),
        (CLEAN.encode("utf-16-le"), "not text.*encoding="),
        (CLEAN.replace("Malmö", '"Malmö').replace("\n", "\r"), "Line 3.*quotation"),
        (CLEAN.replace("Malmö", '"Malmö').replace("Genève", '"Genève"'), "Line 3.*quotation"),
        (CLEAN.replace(",drug", ',"drug', 1), "Line 3.*quotation"),
        ('a,b\n1,"x\ny"\n \n2,y,z\n', "Line 5.*3 cells"),
        (CLEAN + "Median,17,,61,,\n", "line 6.*'Median'"),
        (CLEAN + "Median survival,17,1,,,\n", "line 6.*'Median survival'"),
        (CLEAN + "\nMean (SD),17,,,,\nMax,9,,,,\nSource: registry,,,,,\n", "lines 7, 8.*'Max'"),
        (
            "id  time  arm\n1   12.5  new drug\n22        placebo\n3   7     placebo\n",
            "fixed-width",
        ),
        ("id    age site\n001    54 Oslo\n002    61 Oslo, east\n", "fixed-width"),
        ("00154M012\n00261F100\n00370F031\n", "fixed-width"),
        ("id  time\n1   12.5\n22  13.5\n", "fixed-width"),
        ("id age arm\n1 50 new drug\n2 61 old drug\n3 placebo\n", "fixed-width"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(sq.InputError, match=message):
        read(text)


def test_only_existing_local_files_are_read(tmp_path):
    with pytest.raises(sq.InputError, match="local"):
        sq.read_table((tmp_path / "cohort.csv").as_uri())
    with pytest.raises(sq.InputError, match="no file"):
        sq.read_table(tmp_path / "cohort.csv")


def test_one_column_may_have_decimal_commas_but_codes_stay_text(read):
    table = read(
        "a\tb\tc\td\n"
        + "".join(f"{at}.5\t0.5\t{at},5\t1,2\n" for at in range(40))
        + "0.5\t0.5\t1\t2\n" * 50
    )
    assert list(table["c"].iloc[:2]) == [0.5, 1.5]
    assert table["d"].iloc[0] == "1,2"


def test_model_names_the_line_of_a_stray_cell(read):
    table = read(CLEAN.replace("55", "fifty"))
    assert sq.kaplan_meier("Surv(time, event) ~ arm", table).table().size
    with pytest.raises(sq.InputError, match="'fifty' in line 3"):
        sq.kaplan_meier("Surv(age, event) ~ 1", table)


def test_a_last_patient_may_share_a_summarys_word(read):
    assert len(read("gastrectomy,time\nTotal,1\nPartial,2\nTotal,3\n")) == 3


def test_one_column_of_phrases_is_not_fixed_width(read):
    assert list(read("stage\nStage I\nStage II b\nStage I\n")) == ["stage"]


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis", "utf-16-le", "utf-8"])
def test_a_named_encoding(read, encoding):
    table = read("\n".join(["site,time", "Москва,1"]).encode(encoding), encoding=encoding)
    assert list(table["site"]) == ["Москва"]


def test_a_wrong_encoding_names_the_option(read):
    with pytest.raises(sq.InputError, match=r"not UTF-8.*encoding="):
        read(CLEAN.encode("cp1252"), encoding="utf-8")
    with pytest.raises(sq.InputError, match="unknown encoding"):
        read(CLEAN, encoding="windows")


@pytest.mark.parametrize("cells", ["A3:A4", "B3:C3"])
def test_merged_cells_are_refused(tmp_path, cells):
    book = openpyxl.Workbook()
    for row in (["Trial 12"], ["arm", "time", "age"], ["drug", 1, 50], ["drug", 2, 60]):
        book.active.append(row)
    book.active.merge_cells("A1:C1")
    book.save(tmp_path / "titled.xlsx")
    assert len(sq.read_table(tmp_path / "titled.xlsx")) == 2
    book.active.merge_cells(cells)
    book.save(tmp_path / "merged.xlsx")
    with pytest.raises(sq.InputError, match="merged cells, the first in row 3"):
        sq.read_table(tmp_path / "merged.xlsx")


def test_merged_cells_of_opendocument_are_refused():
    # A title across the columns, and one cell for two patients' arm, as saved by LibreOffice.
    with pytest.raises(sq.InputError, match=r"merged cells, the first in row 5, column 2.*'drug'"):
        sq.read_table(Path(__file__).with_name("saved") / "merged.ods")


@pytest.mark.parametrize("word", ["Médiane", "Gesamt", "中央値"])
def test_a_summary_in_any_language_is_a_word_under_the_ids(read, word):
    patients = "id,time\n" + "".join(f"P{at},{at + 1}\n" for at in range(30))
    with pytest.raises(sq.InputError, match=f"ends with a summary in line 32 .*{word}"):
        read(f"{patients}{word},15\n".encode())
    assert len(read(f"{patients}{word},\n".encode())) == 31  # a footnote, which no model counts
    assert len(read(f"{patients}Smith,4\nP31,5\n{word},15\n".encode())) == 33
