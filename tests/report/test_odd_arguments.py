"""Arguments in the shapes that users have at hand reach the report and its code intact."""

import numpy as np
import pytest

import survquant as sq
from survquant.report.script import Script, spelled

LUNG = sq.datasets.load("lung")
QUICK = {"taus": 0.3, "replicates": 0}


def test_a_label_of_two_lines_stays_in_its_comment():
    script = Script()
    script.comment("Variation by Study\nsite\rname")
    script.lines.append("done = True")
    exec(script.text(), names := {"__name__": "report"})
    assert names["done"]


@pytest.mark.parametrize("codes", [{0, 2}, range(0, 3, 2), LUNG.index[:3:2]])
def test_any_collection_is_written_as_a_list(codes):
    assert spelled(censored=codes) == ("censored=[0, 2]",)


def test_a_trends_order_may_be_an_array_and_a_unit_may_have_capitals():
    data = LUNG.assign(arm=np.resize(["none", "low", "high"], len(LUNG)))
    formula, order = "Surv(time, event) ~ arm", data["arm"].unique()
    report = sq.analyze(formula, data, trend=order, unit="Days", **QUICK)
    assert report.tables["trend"].equals(sq.logrank(formula, data, trend=list(order)).table())
    assert report.tables["survival"]["time"].iloc[0] == 365.25


def test_a_second_horizon_is_not_dropped_in_silence():
    with pytest.raises(sq.InputError, match="one time"):
        sq.analyze("Surv(time, event) ~ sex", LUNG, horizon=[300, 600])
