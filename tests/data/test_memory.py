"""Work that cannot fit in memory is refused before it starts, with a remedy that works."""

import re
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

import survquant as sq
from survquant.data import memory

FORMULA = "Surv(time, event) ~ arm + factor(site)"


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setattr(memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "free_bytes", lambda: 2_000_000)
    rows = np.arange(1_200)
    time = np.random.default_rng(0).exponential(size=len(rows))
    return pd.DataFrame({"time": time, "event": rows % 7 > 0, "arm": rows % 2, "site": rows // 12})


@pytest.mark.parametrize(
    "model", [sq.cox, sq.weighted_cox, partial(sq.analyze, replicates=0, taus=0.5)]
)
def test_the_strata_that_a_refusal_suggests_fit(data, model):
    with pytest.raises(
        sq.InputError, match=r"100 columns for 1,200 rows.* GB of memory"
    ) as refusal:
        model(FORMULA, data)
    (strata,) = re.findall(r"write (\S+) in place of it", str(refusal.value))
    assert model(FORMULA.replace("factor(site)", strata), data).formula.endswith(strata)


@pytest.mark.parametrize(
    "model", [sq.aft, sq.quantile_regression, sq.unconditional_quantile_regression]
)
def test_a_model_that_strata_would_not_adjust_points_to_cox(data, model):
    with pytest.raises(sq.InputError, match=r"combine levels. A Cox model .* strata\("):
        model(FORMULA, data)


@pytest.mark.parametrize("model", [sq.quantile_regression, sq.unconditional_quantile_regression])
def test_too_many_replicates_are_refused(data, model):
    with pytest.raises(sq.InputError, match="fewer replicates or taus"):
        model("Surv(time, event) ~ arm", data, replicates=100_000)


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/jobs/7", "jobs/memory.max"), ("4:memory:/host/7", "memory/memory.limit_in_bytes")],
)
def test_the_limit_of_a_container_or_its_parent_counts(tmp_path, monkeypatch, line, file):
    files = {"cgroup": f"9:cpu:/\n{line}\n", "jobs/7/memory.max": "max\n", file: "1000\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.free_bytes() < 1_000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
def test_ulimit_counts():
    code = (
        "import resource; from survquant.data.memory import free_bytes; "
        "resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9)); print(free_bytes())"
    )
    assert 0 < float(subprocess.check_output([sys.executable, "-c", code])) < 1e9


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says which pages are a file's")
def test_the_cached_pages_of_a_mapped_file_take_no_room(tmp_path):
    np.ones(40_000_000, dtype=np.int8).tofile(tmp_path / "markers")
    markers, before = np.memmap(tmp_path / "markers", mode="r"), memory.free_bytes()
    assert markers[::1_000].all()
    assert before - memory.free_bytes() < 10_000_000
