"""AnnData, sparse matrices and plain arrays as features."""

import pickle
import tracemalloc
import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import sparse

import survquant as sq
from survquant.io.features import open_features
from survquant.io.matrices import labelled_arrays

FORMULA = "Surv(time, event) ~ x1"
SAMPLES, NAMES = [f"s{at}" for at in range(300)], [f"g{at}" for at in range(4_000)]


@pytest.fixture(scope="module")
def study():
    """Patients in another order than the samples, some of which have no patient."""
    random = np.random.default_rng(0)
    counts = random.poisson(0.1, (len(SAMPLES), len(NAMES))).astype(np.float32)
    counts[:40, 7], counts[:, 8] = np.nan, 0
    data = sq.simulate.cohort(280).data.assign(id=random.permutation(SAMPLES)[:280])
    frame = pd.DataFrame(counts, SAMPLES, NAMES)
    return data, counts, sq.screen(FORMULA, data, frame, id="id").table()


@pytest.fixture(autouse=True)
def several_runs(monkeypatch):
    monkeypatch.setattr(labelled_arrays, "_MOST_STORED", 30_000)
    monkeypatch.setattr(labelled_arrays, "MOST_VALUES", 700_000)


@pytest.fixture
def anndata():
    return pytest.importorskip("anndata")


@contextmanager
def plain_text():
    """anndata 0.12 can read under pandas 3, but cannot write that version's columns of text."""
    with warnings.catch_warnings(action="ignore"), pd.option_context("future.infer_string", False):
        yield


@plain_text()
def write(held, path):
    held.write_h5ad(path) if path.suffix == ".h5ad" else held.write_zarr(path)


@plain_text()
def annotated(anndata, values, **parts):
    obs, var = (pd.DataFrame(index=pd.Index(labels, dtype=object)) for labels in (SAMPLES, NAMES))
    return anndata.AnnData(values, **{"obs": obs, "var": var} | parts)


def assert_same(study, features, **options):
    table = sq.screen(FORMULA, study[0], features, id="id", **options).table()
    assert_frame_equal(table, study[2], check_dtype=False)


@pytest.mark.parametrize(
    "kind", [np.asarray, sparse.csr_array, sparse.csc_matrix, sparse.coo_matrix]
)
def test_an_array_of_either_orientation_gives_the_frames_table(study, kind):
    assert_same(study, sq.labelled(kind(study[1]), rows=SAMPLES, columns=NAMES))
    assert_same(study, sq.labelled(kind(study[1].T), rows=NAMES, columns=SAMPLES))


def test_an_array_needs_labels_that_fit(study):
    with pytest.raises(sq.InputError, match="labelled"):
        assert_same(study, sparse.csr_array(study[1]))
    with pytest.raises(sq.InputError, match=r"4,000 rows and 300 columns.*\(300, 4000\)"):
        sq.labelled(study[1], rows=NAMES, columns=SAMPLES)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_a_sparse_matrix_is_never_dense_as_a_whole(layout):
    names = np.arange(100_000).astype(str)
    matrix = sparse.random_array((300, len(names)), density=0.003, format=layout, rng=0)
    source = open_features(sq.labelled(matrix, rows=SAMPLES, columns=names), SAMPLES)
    tracemalloc.start()
    total = sum(load()[1].sum() for load in source.chunks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == pytest.approx(matrix.sum())
    assert peak < 8 * 300 * len(names) / 10


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata_in_memory_backed_or_as_a_file_gives_the_frames_table(
    study, anndata, kind, tmp_path
):
    held = annotated(anndata, kind(study[1]))
    write(held, tmp_path / "counts.h5ad")
    write(held, tmp_path / "counts.zarr")
    backed = anndata.read_h5ad(tmp_path / "counts.h5ad", backed="r")
    for source in (held, held.T, backed, *tmp_path.iterdir()):
        assert_same(study, source)
    assert (
        len(pickle.loads(pickle.dumps(sq.screen(FORMULA, study[0], backed, id="id"))).top()) == 10
    )
    backed.file.close()


def test_a_layer_is_chosen_by_name_and_stays_with_the_result(study, anndata, tmp_path):
    counts = sparse.csr_matrix(study[1])
    held = annotated(anndata, np.zeros_like(study[1]), layers={"counts": counts})
    with plain_text():
        held.raw = annotated(anndata, counts)
    write(held, path := tmp_path / "layers.h5ad")
    for source in (held, path):
        assert_same(study, source, layer="counts")
        assert_same(study, source, layer="raw")
        with pytest.raises(sq.InputError, match=r"no layer 'count'.*'X', 'raw'.* 'counts'"):
            assert_same(study, source, layer="count")
    result = sq.screen(FORMULA, study[0], path, id="id", layer="counts")
    (tmp_path / "result.pickle").write_bytes(pickle.dumps(result))
    inputs = sq.load(tmp_path / "result.pickle").inputs
    assert inputs.fetch(np.array([3]))[1].any()
    assert inputs.reopened(held, None).fetch(np.array([3]))[1].any()
    with pytest.raises(sq.InputError, match="Only an AnnData has layers"):
        assert_same(study, pd.DataFrame(study[1], SAMPLES, NAMES), layer="counts")


def test_ids_may_be_a_column_of_obs_but_row_numbers_are_not_ids(study, anndata):
    obs = pd.DataFrame({"patient": SAMPLES}).rename(index=str)
    assert_same(study, held := annotated(anndata, study[1], obs=obs))
    with pytest.raises(sq.InputError, match="obs_names"):
        sq.screen(FORMULA, study[0].assign(id=range(1, 281)), held, id="id")


def test_a_file_that_is_cut_short_is_an_error(study, anndata, tmp_path):
    write(annotated(anndata, study[1]), path := tmp_path / "counts.h5ad")
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(sq.InputError, match="Cannot read"):
        assert_same(study, path)
