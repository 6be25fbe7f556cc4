"""The pieces that every model shares: tests, summaries, threads and simulated cohorts."""

import numpy as np
import pytest

import survquant as sq
from survquant.inference import parallel
from survquant.inference.wald import wald_columns, wald_test


def test_wald_interval():
    row = wald_columns([1.959963984540054], [1.0], 0.95)
    assert (row["lower"][0], row["p_value"][0]) == pytest.approx((0, 0.05))
    with pytest.raises(sq.InputError, match="level"):
        wald_columns([1.0], [1.0], 95)


def test_wald_test_ignores_units_and_repeated_estimates():
    covariance = np.array([[1e-12, 0, 0], [0, 1e12, 1e12], [0, 1e12, 1e12]])
    test = wald_test(np.array([1e-6, 2e6, 2e6]), covariance)
    assert (test.statistic, test.df, test.p_value) == pytest.approx((5, 2, np.exp(-2.5)))


def test_labels_stay_text_in_summaries(lung):
    data = lung.assign(sex=lung.sex.map({"female": "!", "male": "<b>\x1b[2J"}))
    fit = sq.quantile_regression("Surv(time, event) ~ sex", data, replicates=0)
    assert "sex[<b>\\x1b[2J]" in repr(fit)
    assert "sex[&lt;b&gt;" in fit._repr_html_()


def test_an_interrupt_abandons_the_tasks_that_have_not_started(monkeypatch):
    monkeypatch.setenv("SURVQUANT_THREADS", "2")
    started = []

    def task(number):
        started.append(number)
        if number == 3:
            raise KeyboardInterrupt
        return number

    answers = parallel.parallel_map(task, range(10_000))
    assert [next(answers) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(KeyboardInterrupt):
        next(answers)
    assert len(started) < 10


@pytest.mark.parametrize("terminal", [True, False])
def test_the_bar_shows_only_in_a_terminal(terminal, monkeypatch, capsys):
    monkeypatch.setattr(parallel, "_SECONDS_BEFORE_BAR", -1)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("rich.console.Console.is_terminal", terminal)
    assert list(parallel.with_progress(range(3), "Resampling", 3)) == [0, 1, 2]
    printed = capsys.readouterr()
    assert ("Resampling" in printed.err, printed.out) == (terminal, "")


@pytest.mark.parametrize("distribution", ["weibull", "lognormal", "loglogistic"])
def test_simulated_cohorts_have_their_stated_truth(distribution):
    simulation = sq.simulate.cohort(
        40_000, 3, censoring=0.35, spread=0.4, distribution=distribution
    )
    data = simulation.data
    x = np.column_stack([np.ones(len(data)), data[["x1", "x2", "x3"]]])
    below = np.log(data.true_time) < x @ simulation.quantile_coefficients(0.2)
    np.testing.assert_allclose(below.groupby(data.x1).mean(), 0.2, atol=0.01)
    assert data.event.mean() == pytest.approx(0.65, abs=0.001)
