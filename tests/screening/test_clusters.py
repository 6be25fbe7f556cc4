import io
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.cluster import hierarchy

import survquant as sq

FORMULA = "Surv(time, event) ~ 1"


@pytest.fixture
def study():
    """Two subtypes, of 40 and 20 patients, that differ in survival and in 30 features."""
    random = np.random.default_rng(0)
    subtype = 1 + (np.arange(60) % 3 == 0)
    ids = [f"p{at:02d}" for at in range(60)]
    values = random.standard_normal((400, 60))
    values[100:130] += np.outer(random.choice([-4, 4], 30), subtype)
    time = random.exponential(1 / subtype**3)
    data = pd.DataFrame({"id": ids, "time": time, "event": time < 2, "subtype": subtype})
    return data, pd.DataFrame(values, index=[f"g{at}" for at in range(400)], columns=ids)


def cluster(data, features, **options):
    return sq.cluster_samples(FORMULA, data, features, id="id", **options)


@pytest.mark.parametrize("distance", ["euclidean", "correlation"])
def test_recovers_subtypes_and_compares_their_survival(study, distance):
    data, features = study
    found = cluster(data, features, most_variable=30, distance=distance)
    assert set(found.features) == set(features.index[100:130])
    assert list(found.assignments()["cluster"]) == list(data["subtype"])
    assert found.test.statistic == sq.logrank("Surv(time, event) ~ subtype", data).statistic
    assert list(found.table()["subjects"]) == [40, 20]
    assert "Log-rank" in repr(pickle.loads(pickle.dumps(found)))


@pytest.mark.parametrize(
    ("linkage", "distance"), [("ward", "euclidean"), ("average", "correlation")]
)
def test_tree_is_scipys(study, linkage, distance):
    data, features = study
    expected = hierarchy.linkage(stats.zscore(features.to_numpy().T), linkage, distance)
    found = cluster(data, features, linkage=linkage, distance=distance)
    np.testing.assert_allclose(found.tree, expected)


def test_most_variable_features_are_found_across_chunks(study):
    data, features = study
    values = np.random.default_rng(1).standard_normal((40_000, 60))
    features = pd.DataFrame(values, columns=features.columns).rename(str)
    expected = features.var(axis=1).nlargest(25).index
    assert cluster(data, features, most_variable=25).features == tuple(expected)


def test_order_and_files_do_not_matter(study, tmp_path):
    data, features = study
    features = features.round()
    features.iloc[:, ::-1].to_csv(tmp_path / "features.csv")
    shuffled = cluster(data.sample(frac=1, random_state=0), tmp_path / "features.csv", clusters=4)
    expected = cluster(data, features, clusters=4)
    pd.testing.assert_frame_equal(shuffled.assignments(), expected.assignments())


def test_gaps_and_useless_features(study):
    data, features = study
    features.iloc[0], features.iloc[1], features.iloc[2, 0] = 0.1, np.nan, np.inf
    features.iloc[3, :30], features.iloc[100:130:2, 5:9] = np.nan, np.nan
    data.loc[1, "time"] = np.nan
    found = cluster(data.assign(cluster="taken"), features.drop(columns="p02"))
    assert set(found.features) == set(features.index[4:])
    assert list(found.labels) == list(data["subtype"].drop([1, 2]))
    assert found.sample.rows_dropped == 1


def test_chosen_features_come_with_a_caution(study):
    assert "too small" in cluster(*study, keep=["g100", "g101"]).notes()[-1]


def test_refusals(study):
    data, features = study
    with pytest.raises(sq.InputError, match="Write ~ 1"):
        sq.cluster_samples("Surv(time, event) ~ subtype", data, features, id="id")
    with pytest.raises(sq.InputError, match="No feature varies"):
        cluster(data, features * 0)
    with pytest.raises(sq.InputError, match="'p07' have no values"):
        cluster(data, features.assign(p07=np.nan))
    with pytest.raises(sq.InputError, match="no correlation"):
        cluster(data, features, most_variable=1, distance="correlation")
    with pytest.raises(sq.InputError, match="Equal distances"):
        cluster(data, features.iloc[:1] > 0, clusters=3)
    with pytest.raises(sq.InputError, match="samples, not 3"):
        cluster(data[:3], features, clusters=4)


def test_plots_share_their_colours(study):
    found = cluster(*study)
    tree, curves = found.plot(), found.plot("curves")
    labels = tree.axes[0].get_xticklabels()
    assert [label.get_text() for label in labels] == ["1\n(40)", "2\n(20)"]
    lines = curves.axes[0].get_legend().get_lines()
    assert [label.get_color() for label in labels] == [line.get_color() for line in lines]
    assert len(tree.axes[0].collections[0].get_segments()) == 59
    tree.savefig(io.BytesIO())
