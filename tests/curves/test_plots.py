import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survquant as sq
from survquant.plots.curves import plot_curves

SEX = "Surv(time, event) ~ sex"


def curves(axes):
    return {line.get_label(): line for line in axes.lines if not line.get_label().startswith("_")}


def test_the_plot_shows_the_curves_numbers_at_risk_and_guides(lung):
    fit = sq.kaplan_meier(SEX, lung)
    axes, below = fit.plot(taus=0.5).axes
    women = fit.table().query("group == 'female'")
    assert_allclose(
        curves(axes)["female"].get_xydata(), [[0, 1], *women[["time", "estimate"]].values]
    )
    assert [text.get_text() for text in below.texts[:3]] == ["90", "66", "26"]
    assert [[426, 0], [426, 0.5]] in [line.get_xydata().tolist() for line in axes.lines]


@pytest.mark.parametrize(
    ("scale", "change"), [("incidence", lambda s: 1 - s), ("log-log", lambda s: np.log(-np.log(s)))]
)
def test_other_scales(lung, scale, change):
    fit = sq.kaplan_meier(SEX, lung)
    time, height = curves(fit.plot(scale=scale).axes[0])["male"].get_data()
    assert_allclose(height, change(fit.at(time).query("group == 'male'")["estimate"]))


def test_a_large_curve_is_thinned_below_what_print_can_show():
    fit = sq.kaplan_meier("Surv(time, event) ~ 1", sq.simulate.cohort(50_000).data)
    time, height = curves(fit.plot().axes[0])["all"].get_data()
    table = fit.table()
    assert len(time) < 8_100
    drawn = height[np.searchsorted(time, table["time"], "right") - 1]
    assert_allclose(drawn, table["estimate"], atol=1e-3)


def test_every_plot_renders_labels_as_text(mgus):
    data = mgus.assign(sex=np.where(mgus["sex"] == "male", r"$\nonsense$", "_b"))
    risks = sq.cumulative_incidence("Surv(time, cause) ~ sex", data)
    others = [call("Surv(time, death) ~ sex", data) for call in (sq.nelson_aalen, sq.turnbull)]
    for figure in (risks.plot(), risks.plot(cause=2, until=90), *(fit.plot() for fit in others)):
        figure.savefig(io.BytesIO(), format="png", dpi=30)
        assert len(figure.axes[0].get_legend().texts) == 2


@pytest.mark.parametrize(("time", "event"), [([0], [1]), ([2, 3], [0, 0])])
def test_degenerate_curves_render(time, event):
    fit = sq.kaplan_meier("Surv(time, event) ~ 1", {"time": time, "event": event})
    fit.plot(taus=0.5).savefig(io.BytesIO(), format="png", dpi=30)
    with pytest.raises(sq.InputError, match="between 0 and 1"):
        fit.plot(scale="log-log")


def test_too_many_curves_are_refused():
    with pytest.raises(sq.InputError, match="Combine groups"):
        plot_curves(pd.DataFrame({"group": range(40), "time": 1.0, "estimate": 0.5}))


def test_censoring_is_marked_on_every_curve_or_on_none(lung):
    def marks(fit):
        return [
            len(line.get_xdata()) for line in fit.plot().axes[0].lines if line.get_marker() == "|"
        ]

    times = lung.query("event == 0").groupby("sex", observed=True)["time"].nunique()
    assert marks(sq.kaplan_meier(SEX, lung)) == times.tolist()
    assert not marks(
        sq.kaplan_meier("Surv(time, event) ~ cut(x2, [2])", sq.simulate.cohort(5000).data)
    )
