import base64
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import zarr

import survquant as sq
from survquant.io.features import open_features, read_annotation
from survquant.io.matrices import chunks, parquet, text

SAMPLES = ["007", "7", "s3", "extra", "s5"]
COHORT = ["s5", "absent", "007", "s3", "7"]
NAMES = [f"cg{at}" for at in range(40)]
VALUES = np.random.default_rng(1).integers(-999, 999, (40, 5)) / 8
VALUES[3, 0] = VALUES[39, 4] = np.nan
TALL = pd.DataFrame(VALUES, pd.Index(NAMES, name="probe"), pd.Index(SAMPLES, name="sample"))
EITHER_WAY = pytest.mark.parametrize("frame", [TALL, TALL.T], ids=["tall", "wide"])


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks.spans, "__defaults__", (50,))
    monkeypatch.setattr(text, "_BLOCK_BYTES", 100)
    monkeypatch.setattr(text, "_BYTES_A_COLUMN", 1)
    monkeypatch.setattr(chunks.features_per_chunk, "__defaults__", (50,))
    monkeypatch.setattr(parquet, "_GROUPED_VALUES", 50)


def read_all(source):
    parts = [pickle.loads(pickle.dumps(load))() for load in source.chunks()]
    assert all(values.dtype == np.float64 for _, values in parts)
    names = [name for part, _ in parts for name in part.to_pylist()]
    return names, np.concatenate([values for _, values in parts])


def assert_matrix(features):
    source = open_features(features, COHORT)
    names, values = read_all(source)
    assert names == NAMES
    np.testing.assert_array_equal(values, VALUES[:, [4, 0, 2, 1]])
    assert list(source.match.rows) == [0, 2, 3, 4]
    assert source.match.without_features == ("absent",)
    assert source.match.without_outcome == ("extra",)
    assert source.n_features in (40, None)


@EITHER_WAY
@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.astype("float32"),
        lambda frame: frame.astype("Float64"),
        lambda frame: frame.reset_index(),
        lambda frame: frame.reset_index().iloc[:, [*range(1, frame.shape[1] + 1), 0]],
        pa.Table.from_pandas,
        lambda frame: pl.from_pandas(frame.reset_index()),
    ],
)
def test_frames(frame, convert):
    assert_matrix(convert(frame))


def test_frame_in_the_cohorts_order_is_not_copied():
    for frame in (TALL, TALL.T):
        _, values = next(open_features(frame, SAMPLES).chunks())()
        assert np.shares_memory(values, frame.to_numpy())


@EITHER_WAY
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("x.csv", {}),
        ("x.tsv.gz", {"sep": "\t", "na_rep": "NA"}),
        ("x.csv", {"sep": ";", "decimal": ",", "lineterminator": "\r\n"}),
        ("x.csv", {"lineterminator": "\r", "quoting": 1}),
        ("x.csv", {"encoding": "utf-8-sig", "na_rep": "-"}),
        ("x.txt", {"encoding": "utf-16", "sep": "\t"}),
        ("x.txt", {"sep": " ", "na_rep": "NA", "index_label": False, "quoting": 2}),
    ],
)
def test_text(tmp_path, frame, name, options):
    frame.to_csv(tmp_path / name, **options)
    assert_matrix(tmp_path / name)


@EITHER_WAY
@pytest.mark.parametrize(
    "change",
    [
        lambda saved: "Méthylation\n\n" + saved.strip(),
        lambda saved: saved.replace("\n", "\n  \n,,,,,\n\n", 2),
        lambda saved: saved.replace("\n", ",\n"),
        lambda saved: saved.replace(",", " , "),
        lambda saved: "".join(f"{at or ''},{line}\n" for at, line in enumerate(saved.splitlines())),
    ],
)
def test_untidy_text(tmp_path, frame, change):
    (tmp_path / "x.csv").write_bytes(change(frame.to_csv()).encode("cp1252"))
    assert_matrix(tmp_path / "x.csv")


@EITHER_WAY
def test_stray_cell_is_named(tmp_path, frame):
    spoiled = frame.astype(object)
    spoiled[spoiled == VALUES[30, 2]] = "oops"
    spoiled.to_csv(tmp_path / "x.csv")
    for source in (spoiled, tmp_path / "x.csv"):
        with pytest.raises(sq.InputError, match=r"(?=.*'cg30')(?=.*'s3')(?=.*'oops')"):
            read_all(open_features(source, COHORT))


@EITHER_WAY
def test_file_cut_short_is_refused(tmp_path, frame):
    (tmp_path / "x.csv").write_text(frame.to_csv()[:-20])
    with pytest.raises(sq.InputError, match="cut short"):
        read_all(open_features(tmp_path / "x.csv", COHORT))


@EITHER_WAY
@pytest.mark.parametrize("most", [20, 10**6])
def test_parquet(tmp_path, monkeypatch, frame, most):
    monkeypatch.setattr(parquet, "MOST_VALUES", most)
    frame.astype("float32").to_parquet(tmp_path / "x.parquet", row_group_size=6)
    assert_matrix(tmp_path / "x.parquet")


@EITHER_WAY
def test_workbook(tmp_path, frame):
    frame.to_excel(tmp_path / "x.xlsx")
    assert_matrix(tmp_path / "x.xlsx")


@EITHER_WAY
@pytest.mark.parametrize("declared", [True, False])
def test_zarr(tmp_path, frame, declared):
    group = zarr.open_group(tmp_path / "x.zarr", mode="w")
    dimensions = [axis.name for axis in frame.axes] if declared else None
    group.create_array(
        "beta", data=frame.to_numpy("float32"), chunks=(3, 4), dimension_names=dimensions
    )
    for axis in frame.axes:
        group.create_array(axis.name, shape=len(axis), dtype=str)[:] = list(axis)
    assert_matrix(tmp_path / "x.zarr")


def test_keep_restricts_the_features():
    names, values = read_all(open_features(TALL, SAMPLES, keep={"cg35", "cg1", "unknown"}))
    assert names == ["cg1", "cg35"]
    np.testing.assert_array_equal(values, VALUES[[1, 35]])


@pytest.mark.parametrize("ids", [[102, 101], [102.0, 101.0], [" 102", 101], pl.Series([102, 101])])
def test_ids_match_as_text(ids):
    frame = pd.DataFrame({"101": [1.0], "102": [2.0]}, index=["g"])
    assert read_all(open_features(frame, ids))[1].tolist() == [[2, 1]]


def test_numbered_ids_in_every_store(tmp_path):
    frame = pd.DataFrame({"id": [3, 1, 2], "g": [30.5, 10.5, 20.5]})
    frame.to_csv(tmp_path / "x.csv")
    frame.to_parquet(tmp_path / "x.parquet")
    for source in (frame, tmp_path / "x.csv", tmp_path / "x.parquet"):
        names, values = read_all(open_features(source, [1, 2, 3]))
        assert (names, values.tolist()) == (["g"], [[10.5, 20.5, 30.5]])


def test_row_positions_are_not_ids():
    with pytest.raises(sq.InputError, match="No sample"):
        open_features(pd.DataFrame({"g": [0.5, 1.5, 2.5]}), [1, 2, 3])


def test_ids_on_both_axes_are_refused():
    with pytest.raises(sq.InputError, match="cannot be told"):
        open_features(pd.DataFrame(np.eye(2), ["a", "b"], ["a", "b"]), ["a", "b"])


def test_repeated_ids_are_refused():
    with pytest.raises(sq.InputError, match="ID column: 's3'"):
        open_features(TALL, ["s3", "s3"])
    with pytest.raises(sq.InputError, match="features: 's3'"):
        open_features(TALL[["s3", "s3"]], COHORT)


def test_tcga_patient_gets_one_primary_tumour():
    barcodes = {
        "TCGA-AB-0001-11A-01R": 1,
        "TCGA-AB-0001-01B-01R": 2,
        "TCGA-AB-0001-01A-01R": 3,
        "TCGA-AB-0002-06": 4,
        "TCGA-AB-0003-03": 5,
    }
    cohort = ["TCGA.AB.0003.11A", "TCGA.AB.0003.01A", "TCGA.AB.0002", "tcga-ab-0001"]
    frame = pd.DataFrame(barcodes, index=["g"])
    for columns in (frame, frame.iloc[:, ::-1]):
        source = open_features(columns, cohort)
        assert (list(source.match.rows), read_all(source)[1].tolist()) == ([1, 3], [[5, 3]])
        assert (source.match.not_primary, source.match.replicates) == (3, 1)
        assert len(source.match.notes()) == 3
        assert "0002" not in " ".join(source.match.notes())


@pytest.mark.parametrize(
    "saved",
    [
        "#id\tgene\tchrom\tchromStart\ncg1\tTP53,WRAP53\tchr17\t700\ncg2\t.\tchrX\t90\n",
        "Illumina, Inc.\n[Heading]\nLoci Count,2\n[Assay]\n"
        "IlmnID,Name,CHR,MAPINFO,UCSC_RefGene_Name\ncg1,cg1,17,700,TP53;TP53;WRAP53\ncg2,cg2,X,90,\n"
        "[Controls]\n21630339,STAINING\n",
    ],
)
def test_annotation(tmp_path, saved):
    (tmp_path / "probes.txt").write_text(saved)
    table = read_annotation(tmp_path / "probes.txt")
    assert table.iloc[0].tolist() == ["cg1", "TP53;WRAP53", "17", 700]
    assert table.iloc[1].fillna("none").tolist() == ["cg2", "none", "X", 90]


def test_annotation_needs_genes_or_positions():
    with pytest.raises(sq.InputError, match="gene"):
        read_annotation(pd.DataFrame({"probe": ["a"], "colour": ["red"]}))


def test_annotation_gathers_the_genes_of_repeated_features():
    table = read_annotation(
        pd.DataFrame({"probe": ["a", "b", "a"], "Gene Symbol": ["X", None, "Y"]})
    )
    assert table["gene"].fillna("").tolist() == ["X;Y", ""]


def test_row_numbers_left_by_a_selection_are_not_ids(tmp_path):
    frame = pd.DataFrame({"id": [1, 2, 3, 4], "g": [1.5, 2.5, 3.5, 4.5]}).iloc[[3, 1, 2]]
    frame.to_parquet(tmp_path / "x.parquet")
    frame.to_csv(tmp_path / "x.csv")
    for source in (frame, tmp_path / "x.parquet", tmp_path / "x.csv"):
        names, values = read_all(open_features(source, [1, 2, 3, 4]))
        assert (names, values.tolist()) == (["g"], [[2.5, 3.5, 4.5]])


def test_whole_number_features_are_not_taken_for_ids():
    frame = pd.DataFrame({"snp": [1, 2, 1]}, index=[3, 1, 2])
    assert read_all(open_features(frame, [1, 2, 3]))[1].tolist() == [[2, 1, 1]]


def test_a_parquet_file_with_too_many_columns_is_refused_with_the_remedy(tmp_path, monkeypatch):
    TALL.T.to_parquet(tmp_path / "wide.parquet")
    monkeypatch.setattr(parquet, "MAX_COLUMNS", 40)
    assert_matrix(tmp_path / "wide.parquet")
    monkeypatch.setattr(parquet, "MAX_COLUMNS", 39)
    with pytest.raises(sq.InputError, match="a row for each feature"):
        open_features(tmp_path / "wide.parquet", COHORT)


def test_a_windows_letter_far_down_a_matrix_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_HEAD_BYTES", 50)
    TALL.rename(index={"cg39": "TNFµ"}).to_csv(tmp_path / "x.csv", encoding="cp1252")
    with pytest.raises(sq.InputError, match="Save it as UTF-8"):
        read_all(open_features(tmp_path / "x.csv", COHORT))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("kind", ["int16", "float32"])
def test_zarr_packed_by_xarray(tmp_path, version, kind):
    # The attributes are those that xarray writes for this encoding.
    about = {"scale_factor": 0.125, "add_offset": 3.0}
    layout = {"dimension_names": ["probe", "sample"]}
    if version == 2:
        about["_ARRAY_DIMENSIONS"], layout = layout["dimension_names"], {"fill_value": -9999}
    else:
        as_bytes = base64.b64encode(np.float64(-9999).tobytes()).decode()
        about["_FillValue"] = -9999 if kind == "int16" else as_bytes
    group = zarr.open_group(tmp_path / "x.zarr", mode="w", zarr_format=version)
    packed = np.nan_to_num((VALUES - 3) * 8, nan=-9999).astype(kind)
    group.create_array("beta", data=packed, attributes=about, **layout)
    for axis in TALL.axes:
        group.create_array(axis.name, shape=len(axis), dtype=str)[:] = list(axis)
    assert_matrix(tmp_path / "x.zarr")


def test_zarrs_default_fill_is_a_count(tmp_path):
    group = zarr.open_group(tmp_path / "x.zarr", mode="w", zarr_format=2)
    group.create_array("n", data=np.array([[0, 2]]), attributes={"_ARRAY_DIMENSIONS": ["g", "s"]})
    group.create_array("g", shape=1, dtype=str)[:] = ["TP53"]
    group.create_array("s", shape=2, dtype=str)[:] = ["a", "b"]
    assert read_all(open_features(tmp_path / "x.zarr", ["a", "b"]))[1].tolist() == [[0, 2]]


@pytest.mark.parametrize("name", ["probe", None])
def test_parquet_index_names_the_features_before_a_gene_column(tmp_path, name):
    TALL.rename_axis(name).assign(gene="TP53").to_parquet(tmp_path / "x.parquet")
    assert read_all(open_features(tmp_path / "x.parquet", COHORT))[0] == NAMES


@pytest.mark.parametrize(
    "parts",
    [
        [TALL.iloc[:15], TALL.iloc[15:30, ::-1], TALL.iloc[:0], TALL.iloc[30:]],
        [TALL.T.iloc[:, :15], TALL.T.iloc[::-1, 15:]],
        [TALL.T.iloc[:3], TALL.T.iloc[3:4], TALL.T.iloc[4:]],
    ],
    ids=["tall", "wide by features", "wide by samples"],
)
def test_folder_of_parquet_files(tmp_path, parts):
    for at, part in enumerate(parts, start=9):
        part.to_parquet(tmp_path / f"part.{at}.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert_matrix(tmp_path)
    parts[0].iloc[1:, 1:].to_parquet(tmp_path / "part.99.parquet")
    with pytest.raises(sq.InputError, match="neither the same samples"):
        open_features(tmp_path, COHORT)


@pytest.mark.parametrize("family", ["{}", "0"])
def test_plink_traw(tmp_path, family):
    about = {"CHR": 1, "SNP": NAMES, "(C)M": 0, "POS": range(40), "COUNTED": "A", "ALT": "G"}
    dosages = {f"{family.format(name)}_{name}": TALL[name].to_numpy() for name in SAMPLES}
    pd.DataFrame(about | dosages).to_csv(tmp_path / "x.traw", sep="\t", index=False, na_rep="NA")
    assert_matrix(tmp_path / "x.traw")


@pytest.mark.parametrize(
    ("top", "about_samples"),
    [
        ("#1.2\n40\t5\n", ""),
        ("#1.3\n40\t5\t1\t2\n", "age\tna\t1\t2\t3\t4\t5\nsex\tna\tF\tM\tF\tM\tF\n"),
    ],
)
def test_gct(tmp_path, top, about_samples):
    described = TALL.assign(Description="a gene")[["Description", *SAMPLES]]
    header, rows = described.to_csv(sep="\t", lineterminator="\n").split("\n", 1)
    (tmp_path / "x.gct").write_text(f"{top}{header}\n{about_samples}{rows}")
    assert_matrix(tmp_path / "x.gct")


def test_a_gct_that_ends_between_lines_is_refused(tmp_path):
    body = TALL[:30].assign(about="x")[["about", *TALL]].to_csv(sep="\t")
    (path := tmp_path / "m.gct").write_text(f"#1.2\n40\t5\n{body}")
    with pytest.raises(sq.InputError, match="should have 40 features, and has 30"):
        read_all(open_features(path, COHORT))


def test_a_column_that_many_features_share_does_not_name_them(tmp_path):
    described = TALL.assign(chr=1, start=range(40), gene="TP53").reset_index()
    described = described[["chr", "start", "gene", "probe", *TALL]]
    described.to_csv(tmp_path / "m.tsv", sep="\t", index=False)
    described.to_parquet(tmp_path / "m.parquet")
    indexed = described.set_index(["gene", "probe"])
    for features in (described, indexed, tmp_path / "m.tsv", tmp_path / "m.parquet"):
        names, values = read_all(open_features(features, COHORT))
        assert names == NAMES
        np.testing.assert_array_equal(values, VALUES[:, [4, 0, 2, 1]])


def test_plink_raw(tmp_path):
    people = {"FID": "f", "IID": SAMPLES, "PAT": "dad", "MAT": 0, "SEX": 1, "PHENOTYPE": -9}
    table = pd.DataFrame(people, SAMPLES).join(TALL.T)
    table.to_csv(tmp_path / "m.raw", sep=" ", index=False, na_rep="NA")
    assert_matrix(tmp_path / "m.raw")
    assert "allele that ends its name" in open_features(tmp_path / "m.raw", COHORT).notes()[0]


@pytest.mark.parametrize("number", [7157, "ENSG00000141510"])
def test_symbols_come_before_accession_numbers(number):
    platform = pd.DataFrame({"ID": ["a"], "gene": [number], "GeneName": ["TP53"]})
    assert read_annotation(platform)["gene"].tolist() == ["TP53"]


def test_agilent_platform_gives_symbols_and_not_entrez_numbers():
    platform = pd.DataFrame({"ID": ["A_23_P1"], "GENE": [7157], "GENE_SYMBOL": ["TP53"]})
    assert list(read_annotation(platform)["gene"]) == ["TP53"]


def test_features_named_like_missing_values_keep_their_names(tmp_path):
    (tmp_path / "x.csv").write_text('gene,a,b\nNA,1.5,"NA"\nnan,2,3\n')
    names, values = read_all(open_features(tmp_path / "x.csv", ["a", "b"]))
    assert names == ["NA", "nan"]
    np.testing.assert_array_equal(values, [[1.5, np.nan], [2, 3]])


def test_target_patient_gets_the_primary_marrow_and_not_the_relapse():
    barcodes = {"TARGET-10-PAKSWW-04A-01R": 4, "TARGET-10-PAKSWW-09A-01R": 9}
    frame = pd.DataFrame(barcodes | {"TARGET.20.PABGKN.40A": 40}, index=["g"])
    source = open_features(frame, ["TARGET-20-PABGKN", "TARGET-10-PAKSWW"])
    assert (list(source.match.rows), read_all(source)[1].tolist()) == ([1], [[9]])
