"""The figures are from R's coxph (survival 3.8-12) on its own heart, bladder2 and bladder."""

import pytest
from numpy.testing import assert_allclose

import survquant as sq

TERMS = "tumours + size + strata(event_number)"


def numbers(fit):
    return fit.table()[["estimate", "std_error"]].to_numpy().T


@pytest.fixture(scope="module")
def recurrences():
    bladder = sq.datasets.load("bladder")
    patients = bladder.groupby("id", as_index=False).last()[["id", "stop", "tumours", "size"]]
    events = bladder.query("event == 1")
    return sq.layout.repeated_events(patients, events, id="id", at="stop", time="stop")


def test_heart_transplants():
    heart = sq.datasets.load("heart")
    patients = heart.groupby("id", as_index=False).last()[["id", "stop", "event", "age"]]
    operations = heart.query("transplant == 1")
    rows = sq.layout.episodes(patients, operations, id="id", begin="start", time="stop")
    fit = sq.cox("Surv(start, stop, event) ~ treated + age", rows, id="id")
    assert_allclose(numbers(fit), [[-0.00417825, 0.03074226], [0.31208501, 0.01449603]], 1e-5)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (
            "Surv(start, stop, event) ~ tumours + size",
            [[0.15942395, -0.04261737], [0.05653394, 0.08168114]],
        ),
        (
            f"Surv(start, stop, event) ~ {TERMS}",
            [[0.10616469, 0.00172883], [0.04458904, 0.06059080]],
        ),
        (
            f"Surv(gap_start, gap_stop, event) ~ {TERMS}",
            [[0.14388956, 0.01558518], [0.04814963, 0.06270163]],
        ),
    ],
)
def test_bladder_recurrences(recurrences, formula, expected):
    assert_allclose(numbers(sq.cox(formula, recurrences, cluster="id")), expected, 1e-5)


def test_bladder_marginal_model(recurrences):
    rows = sq.layout.marginal_events(recurrences, id="id", events=4)
    fit = sq.cox(f"Surv(start, stop, event) ~ {TERMS}", rows, cluster="id")
    assert_allclose(numbers(fit), [[0.18823182, -0.05735688], [0.06594663, 0.10152242]], 1e-5)


def test_stratifying_by_subject_compares_a_subjects_own_gaps():
    # Subjects 1 and 2 fail sooner on treatment and subject 3 later: the hazard ratio is 2.
    patients = {"id": [1, 2, 3], "time": [8, 8, 8]}
    events = {"id": [1, 1, 2, 2, 3, 3], "at": [5, 8, 6, 8, 2, 8]}
    rows = sq.layout.repeated_events(patients, events, id="id", at="at")
    rows = sq.layout.episodes(rows, {"id": [1, 2, 3], "on": [5, 6, 2]}, id="id", begin="on")
    fit = sq.cox("Surv(gap_start, gap_stop, event) ~ treated + strata(id)", rows)
    assert_allclose(numbers(fit)[0], 0.69314718, 1e-6)
