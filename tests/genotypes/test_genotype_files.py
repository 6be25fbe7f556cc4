"""Genotypes that PLINK 2 wrote in each format, and files that are damaged or do not fit."""

import gzip
import pickle
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import survquant as sq
from studies import biobank
from survquant.io.features import open_features
from tests.genotypes import simulated
from tests.genotypes.simulated import FILES, IDS

bgen = pytest.importorskip("bgen")
pgenlib = pytest.importorskip("pgenlib")
pytest.importorskip("cyvcf2")

FORMULA = "Surv(time, event) ~ x1"
CALLS = ["calls.bed", "calls.pgen", "calls.bgen", "calls.vcf.gz", "calls.bcf"]


@pytest.fixture(scope="module")
def data():
    """In another order than the files, with some of their samples left out."""
    return sq.simulate.cohort(len(IDS)).data.assign(id=IDS).sample(190, random_state=0)


@pytest.fixture
def copies(tmp_path):
    return shutil.copytree(FILES, tmp_path / "files")


def screen(data, features, **options):
    return sq.screen(FORMULA, data, features, id="id", **options)


def read(source, ids=IDS, **options):
    opened = open_features(source, ids, **options)
    parts = [load() for load in opened.chunks()]
    frames = [pd.DataFrame(values, names.to_pylist()) for names, values in parts]
    return pd.concat(frames).set_axis(np.array(ids)[opened.match.rows].tolist(), axis=1)


@pytest.mark.parametrize("options", [{}, {"refit_below": 0.1}, {"method": "quantile-score"}])
def test_every_format_gives_one_table(data, options):
    first, *others = (
        screen(data, FILES / name, **options).table() for name in [*CALLS, "ref_last.bgen"]
    )
    for table in others:
        assert_frame_equal(table, first, check_exact=True)
    plain = screen(data, simulated.counts(), **options).table()
    assert_frame_equal(first[plain.columns], plain, rtol=1e-4)


def test_a_model_counts_its_own_alleles_in_new_genotypes(data, copies):
    fits = (
        screen(data, FILES / "calls.pgen").joint_model(3, splits=1),
        sq.penalised(FORMULA, data, FILES / "calls.pgen", id="id", penalty=0.02),
        sq.quantile_forest(FORMULA, data, features=FILES / "calls.pgen", id="id", trees=10),
    )
    sites = pd.read_csv(FILES / "calls.bim", sep="\t", header=None)

    def predictions(fit, counts, alleles):
        biobank.write_bed(copies / "new.bed", IDS, [biobank.pack(counts.to_numpy())])
        listed = pd.concat(
            [sites[[0]], counts.index.to_series(range(24)), sites[[2, 3]], alleles], axis=1
        )
        listed.to_csv(copies / "new.bim", sep="\t", header=False, index=False)
        return fit.predict_survival(data, 300, features=copies / "new.bed")

    for fit in fits:
        if hasattr(fit, "save"):
            fit.save(copies / "model")
        else:
            (copies / "model").write_bytes(pickle.dumps(fit))
        saved = sq.load(copies / "model")
        expected = fit.predict_survival(data, 300, features=FILES / "calls.pgen")
        assert_frame_equal(predictions(saved, 2 - simulated.counts(), sites[[5, 4]]), expected)
        with pytest.raises(sq.InputError, match="same genome build and strand"):
            predictions(saved, simulated.counts(), sites[[4]].assign(other="C"))


def test_a_report_takes_a_file_for_each_chromosome(data, tmp_path):
    packed = biobank.pack(simulated.counts().to_numpy())
    for at in (0, 12):
        biobank.write_bed(tmp_path / f"chr{at}.bed", IDS, [packed[at : at + 12]], at + 1)
    report = sq.analyze(
        FORMULA, data, id="id", features=tmp_path / "chr*.bed", markers=0, replicates=0
    )
    assert report.tables["screen"]["feature"].tolist() == [f"rs{at + 1}" for at in range(24)]
    per_allele = screen(data, tmp_path / "chr*.bed").table()["estimate"]
    np.testing.assert_allclose(report.tables["screen"]["estimate"], per_allele)
    assert [path.name for path in report.inputs] == ["chr0.bed", "chr12.bed"]


def test_the_table_describes_the_variants(data):
    result, counts = screen(data, FILES / "calls.bed"), simulated.counts()[data["id"]]
    table = result.table()
    assert table["chromosome"].tolist() == ["1"] * 12 + ["2"] * 9 + ["X"] * 3
    assert table["position"].tolist() == list(range(3_000_000, 3_024_000, 1000))
    assert table.loc[5, ["effect_allele", "other_allele"]].tolist() == ["GT", "A"]
    np.testing.assert_allclose(table["frequency"], counts.mean(axis=1) / 2)
    rarer = np.minimum((counts > 0).sum(axis=1), (counts < 2).sum(axis=1))
    assert table["carriers"].tolist() == rarer.tolist()
    assert "count of its effect_allele" in str(result.notes())
    assert "manhattan" in result.plot_kinds


@pytest.mark.parametrize("name", ["dosages.pgen", "dosages.bgen", "dosages.vcf.gz"])
def test_dosages_gaps_and_haploid_calls(name):
    assert_frame_equal(read(FILES / name), simulated.dosages(), atol=1e-4)


@pytest.mark.parametrize("name", ["alleles.pgen", "alleles.vcf.gz"])
def test_each_alternate_allele_has_a_row(name):
    sites, found = simulated.three_alleles(), read(FILES / name)
    assert found.index.tolist() == ["rs1", "rs2:G", "rs2:T", "rs3"]
    alleles = [(0, 1), (1, 1), (1, 2), (2, 1)]
    np.testing.assert_array_equal(found, [(sites[at] == one).sum(axis=1) for at, one in alleles])


def test_a_half_call_is_missing_and_text_may_be_plain_or_gzip(tmp_path):
    text = simulated.vcf_text([[1, 5, ".", "A", "C", "0/.", "1|0", "1/1", "."]], list("abcd"))
    (tmp_path / "a.vcf").write_text(text)
    (tmp_path / "a.vcf.gz").write_bytes(gzip.compress(text.encode()))
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(
            read(path, list("abcd")).loc["1:5:A:C"], [np.nan, 1, 2, np.nan]
        )


def test_an_indexed_bgen_and_its_variant_with_three_alleles(tmp_path, data):
    with (
        bgen.BgenReader(FILES / "calls.bgen") as source,
        bgen.BgenWriter(tmp_path / "indexed.bgen", len(IDS), IDS, "zlib") as target,
    ):
        for variant in source:
            target.add_variant_direct(variant)
    assert (tmp_path / "indexed.bgen.bgi").exists()
    assert_frame_equal(read(tmp_path / "indexed.bgen"), simulated.counts())
    with bgen.BgenWriter(tmp_path / "three.bgen", len(IDS), IDS) as target:
        target.add_variant("v", "rs9", "1", 1, list("ACG"), np.tile(np.eye(6)[1], (len(IDS), 1)))
    with pytest.raises(sq.InputError, match=r"'rs9' in 'three\.bgen' has 3 alleles"):
        screen(data, tmp_path / "three.bgen")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(people=st.integers(2, 140), seed=st.integers(0, 1000))
def test_packed_calls_are_read_as_plinks_library_reads_them(tmp_path_factory, people, seed):
    random, ids = np.random.default_rng(seed), IDS[:people]
    blocks = [biobank.pack(random.integers(0, 4, (5, people)))]
    path = biobank.write_bed(tmp_path_factory.mktemp("bed") / "a.bed", ids, blocks)
    with pgenlib.PgenReader(bytes(path), people) as reader:
        reader.read_range(0, 5, expected := np.empty((5, people), np.int8))
    chosen = random.permutation(people)[: random.integers(1, people + 1)]
    found = read(path, [ids[at] for at in chosen])
    np.testing.assert_array_equal(found.fillna(-9), expected[:, chosen])


def test_several_files_make_one_screen(data, tmp_path):
    packed = biobank.pack(simulated.counts().to_numpy())
    whole = screen(data, biobank.write_bed(tmp_path / "all.bed", IDS, [packed])).table()
    paths = [
        biobank.write_bed(tmp_path / f"chr{name}.bed", IDS, [packed[at : at + 8]], at + 1)
        for name, at in ((1, 0), (2, 8), (10, 16))
    ]
    for source in (paths, tmp_path / "chr*.bed"):
        assert_frame_equal(screen(data, source).table(), whole)
    with pytest.raises(sq.InputError, match="named twice"):
        screen(data, [*paths, paths[0]])
    biobank.write_bed(paths[1], IDS[::-1], [packed])
    with pytest.raises(sq.InputError, match="same samples in the same order"):
        screen(data, paths)


@pytest.mark.parametrize("name", [*CALLS, "frame"])
def test_min_carriers_and_keep(data, name):
    source = simulated.counts() if name == "frame" else FILES / name
    whole = screen(data, FILES / "calls.bed").table()
    enough = whole[whole["carriers"] >= 30]
    assert 5 < len(enough) < len(whole)
    table = screen(data, source, min_carriers=30).table()
    assert table["feature"].tolist() == enough["feature"].tolist()
    np.testing.assert_allclose(table["p_value"], enough["p_value"])
    few = screen(data, source, keep=["rs20", "rs1", "rs3"], min_carriers=30).table()
    assert few["feature"].tolist() == ["rs1", "rs20"]
    with pytest.raises(sq.InputError, match="no features with at least 180 carriers"):
        screen(data, source, min_carriers=180)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("share", [0.0, 0.6, 0.995])
def test_a_truncated_file_is_an_error(data, copies, name, share):
    content = (copies / name).read_bytes()
    (copies / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(sq.InputError, match=name):
        screen(data, copies / name)


def test_a_text_vcf_that_ends_within_a_line_is_an_error(data, tmp_path):
    text = gzip.decompress((FILES / "calls.vcf.gz").read_bytes())
    (tmp_path / "a.vcf").write_bytes(text[:-100])
    (tmp_path / "b.vcf").write_bytes(text[:-100] + b"\n")
    (tmp_path / "c.vcf.gz").write_bytes(gzip.compress(text)[:-200])
    for path in tmp_path.iterdir():
        with pytest.raises(sq.InputError, match=path.name):
            screen(data, path)


@pytest.mark.parametrize(
    ("name", "edited"),
    [("bed", "fam"), ("bed", "bim"), ("pgen", "psam"), ("pgen", "pvar"), ("bgen", "sample")],
)
@pytest.mark.parametrize("change", [-1, -9, 9])
def test_a_list_that_does_not_fit_is_an_error(data, copies, name, edited, change):
    lines = (listed := copies / f"calls.{edited}").read_text().splitlines(keepends=True)
    listed.write_text("".join(lines[:change] if change < 0 else lines + lines[-change:]))
    with pytest.raises(sq.InputError, match=rf"calls\.{name}.*calls\.{edited}"):
        screen(data, copies / f"calls.{name}")


def test_one_sample_too_many_hides_in_the_last_byte_but_is_found(data, tmp_path):
    packed = biobank.by_frequency(len(IDS), np.full(300, 0.2))
    with pytest.raises(sq.InputError, match="no genotypes for the last sample"):
        screen(data, biobank.write_bed(tmp_path / "a.bed", ["extra", *IDS], [packed]))
    with pytest.raises(sq.InputError, match="begins with a heading"):
        screen(data, biobank.write_bed(tmp_path / "a.bed", ["IID", *IDS], [packed]))


def test_what_is_absent_is_named(data, copies, monkeypatch):
    with pytest.raises(sq.InputError, match="No sample of the features matches"):
        screen(data.assign(id="q" + data["id"]), copies / "calls.bed")
    with pytest.raises(sq.InputError, match=r"Name the genotypes, 'calls\.bed'"):
        screen(data, copies / "calls.bim")
    (copies / "calls.fam").unlink()
    with pytest.raises(sq.InputError, match=r"needs 'calls\.fam'"):
        screen(data, copies / "calls.bed")
    for library, name in (("pgenlib", "pgen"), ("bgen", "bgen"), ("cyvcf2", "bcf")):
        monkeypatch.setitem(sys.modules, library, None)
        with pytest.raises(ModuleNotFoundError, match=r"\[genotypes\]"):
            screen(data, copies / f"calls.{name}")


def test_ids_may_join_the_family_and_the_individual(data):
    joined = screen(data.assign(id="0_" + data["id"]), FILES / "calls.bed").table()
    assert_frame_equal(joined, screen(data, FILES / "calls.bed").table())


@pytest.mark.parametrize("name", CALLS[:4])
def test_a_pickled_result_reads_its_markers_again(data, name, tmp_path):
    (tmp_path / "r.pickle").write_bytes(pickle.dumps(screen(data, FILES / name, min_carriers=5)))
    result = sq.load(tmp_path / "r.pickle")
    names, values = result.inputs.fetch(np.array([9, 2]))
    assert names == result.table()["feature"][[9, 2]].tolist()
    np.testing.assert_array_equal(values, simulated.counts().loc[names, data["id"]])


def test_a_penalised_model_reads_genotypes(data):
    fits = [
        sq.penalised(FORMULA, data, features, id="id", penalty=0.02).table()
        for features in (FILES / "calls.pgen", simulated.counts())
    ]
    assert len(fits[0]) > 3
    assert_frame_equal(*fits)


@pytest.mark.parametrize("name", ["a.tsv", "a.tsv.gz"])
def test_summary_statistics_follow_the_gwas_catalog(data, tmp_path, name):
    result = screen(data, FILES / "calls.bed")
    text = pd.read_csv(
        sq.export_gwas(result, tmp_path / name), sep="\t", na_filter=False, quoting=3
    )
    mandatory = "chromosome base_pair_location effect_allele other_allele hazard_ratio "
    mandatory += "standard_error effect_allele_frequency p_value"
    assert text.columns[:8].tolist() == mandatory.split()
    table = result.table().query("status == 'ok'")
    np.testing.assert_allclose(np.log(text["hazard_ratio"]), table["estimate"])
    assert text["chromosome"].unique().tolist() == [1, 2, 23]
    assert text["rsid"][3:6].tolist() == ["rs5", "#NA", "rs7"]
    for other in (screen(data, simulated.counts()), screen(data, FILES / "calls.bed", per="sd")):
        with pytest.raises(sq.InputError, match="hazard ratios per allele"):
            other.summary_statistics()
