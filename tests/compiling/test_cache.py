"""Compiled kernels are reused where that is safe, and no state of the disk stops a run."""

import errno
import gc
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from numba.core import config

from survquant.kernels import cache
from survquant.kernels.draws import zero_rounding
from survquant.kernels.jit import kernel, step_kernel, vector_kernel


def halve(x):
    return x / 2


def is_compiled_anew(function=halve, value=3.0):
    """Call a new kernel, which knows only what is on the disk, as in another process."""
    fresh = kernel(function)
    assert fresh(value) == function(value)
    return not fresh.stats.cache_hits


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    return tmp_path / "survquant"


def test_each_type_is_compiled_once():
    assert [is_compiled_anew(value=x) for x in (3.0, 3, 5.0, 5)] == [True, True, False, False]
    assert gc.isenabled()


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:900] + bytes([content[900] ^ 1]) + content[901:],
    ],
    ids=["empty", "truncated", "one bit"],
)
def test_a_damaged_file_is_replaced(damage, folder):
    assert is_compiled_anew()
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert is_compiled_anew()
    assert not is_compiled_anew()


def test_a_full_disk_stops_nothing_and_keeps_no_part(folder, monkeypatch):
    def fill_disk(path, content):
        path.write_text("the first block")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_disk)
    assert is_compiled_anew()
    assert not list(folder.iterdir())


def test_a_folder_that_cannot_be_written_is_read_and_new_kernels_go_to_the_next(
    folder, tmp_path, monkeypatch
):
    assert is_compiled_anew()
    write = cache._write

    def write_elsewhere(path, content):
        if path.parent == folder:
            raise OSError(errno.EROFS, "Read-only file system")
        write(path, content)

    monkeypatch.setattr(cache, "folders", lambda: [folder, tmp_path / "own"])
    monkeypatch.setattr(cache, "_write", write_elsewhere)
    assert [is_compiled_anew(value=x) for x in (3.0, 3, 3)] == [False, True, False]
    assert len(list((tmp_path / "own").iterdir())) == 1


def test_another_processor_gets_its_own_code(folder, monkeypatch):
    assert is_compiled_anew()
    with monkeypatch.context() as other:
        other.setattr(config, "CPU_NAME", "another")
        assert is_compiled_anew()
    assert not is_compiled_anew()


@pytest.mark.parametrize("line", ["from survquant.kernels.a import b", "import survquant.kernels"])
def test_an_edit_to_any_file_that_a_kernel_imports_is_noticed(line, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_KERNELS", tmp_path)
    (tmp_path / "a.py").write_text("from survquant.kernels.constants import LIMIT")
    (tmp_path / "top.py").write_text(f"'''\n{line}\n'''\ndef double(x): return 2 * x")
    double = runpy.run_path(tmp_path / "top.py")["double"]
    double.__module__ = double.__globals__["__name__"] = "builtins"
    found = []
    for limit in (1, 1, 2):
        (tmp_path / "constants.py").write_text(f"LIMIT = {limit}")
        cache._source_checksum.cache_clear()
        found.append(is_compiled_anew(double))
    assert found == [True, False, True]


@step_kernel
def _first(values):
    return values[0]


@kernel
def _strict_sum(values):
    return (_first(values) + 1e16) - 1e16


@vector_kernel
def _caller(values):
    return _strict_sum(values)


def test_steps_are_kept_inside_their_kernel_with_their_own_order(folder):
    assert _caller(np.array([0.5])) == 0
    assert [file.name.split("-")[0] for file in folder.iterdir()] == ["test_cache._caller"]


def test_a_kernel_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(zero_rounding)) is zero_rounding
