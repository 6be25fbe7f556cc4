"""`survquant compile`, and the second process that compiles during a first report."""

import subprocess
import sys
from pathlib import Path

import numba
import pytest
from typer.testing import CliRunner

from survquant.cli.main import app
from survquant.compiling import processes, rehearsals
from survquant.kernels import cache
from survquant.kernels.jit import kernel


def test_the_rehearsals_leave_nothing_to_compile():
    """If this names a kernel, give it a call in `compiling/rehearsals.py`."""
    command = [sys.executable, "-m", "tests.compiling.uncompiled"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (run.stdout, run.stderr, run.returncode) == ("", "", 0)


def test_the_command_runs_every_rehearsal_with_our_import_path(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(processes, "_PROGRAM", "import sys; open('/'.join(sys.argv[2:0:-1]), 'w')")
    assert CliRunner().invoke(app, ["compile"]).exit_code == 0
    assert {file.name for file in tmp_path.iterdir()} == set(rehearsals.REHEARSALS)


def test_a_rehearsal_fails_if_its_code_cannot_be_kept(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setattr(cache, "failures", [])
    monkeypatch.setitem(rehearsals.REHEARSALS, "report", kernel(lambda: 1))
    with pytest.raises(SystemExit, match=r"cannot be kept.*file.*Set NUMBA_CACHE_DIR"):
        rehearsals.rehearse("report")


@pytest.mark.parametrize(("end", "message"), [("'No room.'", "No room."), ("9", "THREADS=1")])
def test_the_command_says_why_a_process_failed(end, message, monkeypatch):
    monkeypatch.setattr(processes, "_PROGRAM", f"raise SystemExit({end})")
    result = CliRunner().invoke(app, ["compile"])
    assert result.exit_code == 1
    assert message in result.stderr


@pytest.fixture
def started(monkeypatch):
    """The processes that are started, each of which would run for a minute."""
    found = []

    def start(*arguments, **options):
        found.append(subprocess.Popen(*arguments, **options))
        return found[-1]

    monkeypatch.setenv("SURVQUANT_THREADS", "2")
    monkeypatch.setattr(processes, "Popen", start)
    monkeypatch.setattr(processes, "_PROGRAM", "import time; time.sleep(60)")
    return found


def compile_something():
    assert numba.njit(lambda: 1)() == 1


def test_one_process_starts_with_the_first_compiling_and_ends_with_the_work(started):
    def work():
        with processes.compiling_alongside("report"):
            assert not started
            compile_something()
            compile_something()
            assert [process.poll() for process in started] == [None]
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        work()
    assert started[0].returncode


@pytest.mark.parametrize(
    ("threads", "executable"),
    [("1", sys.executable), ("2", None), ("2", "/bin/true"), ("2", "/absent/python")],
)
def test_none_starts_without_a_second_core_or_a_python(threads, executable, started, monkeypatch):
    monkeypatch.setenv("SURVQUANT_THREADS", threads)
    monkeypatch.setattr(sys, "executable", executable)
    with processes.compiling_alongside("report"):
        compile_something()
    assert not started
