"""Where chunks run: on this machine's threads, or on the workers of a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from survquant.errors import InputError, import_extra
from survquant.inference.parallel import parallel_map
from survquant.screening.provenance import Copies, Provenance, doubtful_copies, edition

Answer = TypeVar("Answer")

PATIENCE_SECONDS = 30.0
_LARGE_TASK = "distributed.admin.large-graph-warning-threshold"


def run_tasks(
    tasks: Iterable[Any],
    executor: Any = None,
    work: Callable[[Any], Any] | None = None,
    files: Iterable[Path] = (),
) -> Iterator[Any]:
    """Call each task, or `work` on it, yielding the answers in order and taking few tasks ahead.

    `files` are those that the tasks open. A cluster's workers must have the same ones.
    """
    if executor is None:
        return parallel_map(work or _call, tasks)
    if not (hasattr(executor, "submit") and hasattr(executor, "nthreads")):
        raise InputError(
            f"executor must be a Dask client, not {type(executor).__name__}. "
            "Leave it out to use this machine's threads."
        )
    return _on_cluster(tasks, executor, work or _call, Provenance.of(files))


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of the Dask scheduler at this address, closed on leaving."""
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=PATIENCE_SECONDS / 3, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r}. Give the address that `dask scheduler` "
            "printed, such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        yield client


def _call(task: Callable[[], Answer]) -> Answer:
    return task()


def _same(work: Any) -> Any:
    return work


def _work_on(task: Any, shared: tuple[Callable[[Any], Any], Provenance]) -> tuple[Copies, Any]:
    """On a worker, the checksums of its doubtful copies and the task's answer, or its error."""
    work, expected = shared
    expected.check_edition(edition(), "A Dask worker that joined late")
    copies = doubtful_copies(expected)
    try:
        return copies, work(task)
    except InputError as error:  # a stale copy may be the cause, which only the client can tell
        return copies, error


def _answer(future: Any, client: Any, expected: Provenance) -> Any:
    copies, answer = _wait_for(future, client)
    expected.check_copies(copies)
    if isinstance(answer, InputError):
        raise answer
    return answer


def _on_cluster(
    tasks: Iterable[Any], client: Any, work: Callable[[Any], Any], expected: Provenance
) -> Iterator[Any]:
    """The tasks' answers in order, from a cluster whose workers may come and go.

    `work` can hold the model of a large cohort, so it is sent once, as a task that the others need.
    Dask can run that task again if its worker stops, whereas scattered data would be lost.
    """
    expected.check_workers(client)
    with import_extra("dask", "dask").config.set({_LARGE_TASK: "1 TB"}):
        shared = client.submit(partial(_same, (work, expected)), pure=False)
    ahead = 2 * sum(client.nthreads().values()) + 2
    pending: deque[Any] = deque()
    try:
        for task in tasks:
            pending.append(client.submit(partial(_work_on, task), shared, pure=False))
            if len(pending) > ahead:
                yield _answer(pending.popleft(), client, expected)
                ahead = 2 * sum(client.nthreads().values()) + 2
        while pending:
            yield _answer(pending.popleft(), client, expected)
    finally:
        for future in (*pending, shared):
            future.release()


def _wait_for(future: Any, client: Any) -> Any:
    """A task's answer. Dask itself would wait for ever on a cluster without workers."""
    deserted = False
    while True:
        try:
            return future.result(timeout=PATIENCE_SECONDS)
        except TimeoutError:
            if future.status == "error":
                raise
        was_deserted, deserted = deserted, not client.nthreads()
        if was_deserted and deserted:
            raise InputError("The Dask cluster has no workers. Start some with `dask worker`.")
