import pandas as pd
import pytest

import survquant as sq

# Rows and events of the originals in R's survival and quantreg.
SIZES = {
    "bladder": (178, 112),
    "colon": (929, 452),
    "flchain": (7874, 2169),
    "heart": (172, 75),
    "lung": (228, 165),
    "mgus": (1384, 975),
    "rotterdam": (2982, 1272),
    "uis": (575, 464),
    "veteran": (137, 128),
}


@pytest.mark.parametrize("name", sq.datasets.names())
def test_data_set_is_whole(name):
    data = sq.datasets.load(name)
    assert (len(data), data["event"].sum()) == SIZES[name]
    assert set(data["event"]) == {0, 1}
    assert sq.datasets.describe(name).endswith(".")
    assert data.isna().equals(pd.read_csv(sq.datasets.path(name)).isna())  # no level is lost


def test_control_arm_comes_first():
    assert sq.datasets.load("colon")["treatment"].cat.categories[0] == "observation"


def test_unknown_name_lists_the_choices():
    with pytest.raises(sq.InputError, match="'colon'"):
        sq.datasets.load("../lung")
