"""A screen's pass over its features, which can go on from a checkpoint."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from survquant.inference.parallel import with_progress
from survquant.io.features import Loader
from survquant.io.matrices.chunks import FEATURES_AT_ONCE
from survquant.screening.executors import run_tasks
from survquant.screening.inputs import ScreenInputs
from survquant.screening.method import Screened

if TYPE_CHECKING:
    from survquant.io.genotypes.calls import Selection
    from survquant.io.genotypes.sets import Part
    from survquant.screening.checkpoints import Checkpoint

# A task of genotypes has about this many calls, which is a second or less of work: the first
# number for the tests of a large cohort, and the second where each variant is fitted in full.
_TASK_CALLS, _TASK_CALLS_IN_FULL = 1 << 27, 1 << 22
_MOST_TASK_VARIANTS = 1 << 12


def screen_features(
    inputs: ScreenInputs, method: Any, executor: Any, checkpoint: "Checkpoint | None"
) -> Iterator[Screened]:
    """The answers in the features' order, in pieces that each have at least one."""
    source, done = inputs.features, 0 if checkpoint is None else checkpoint.tasks_done
    work: Callable[[Any], list[Screened]]
    tasks: Iterator[Any]
    if (genotypes := source.genotypes) is None:
        work, tasks = partial(_screen_chunk, method), islice(source.chunks(), done, None)
    else:
        calls = _TASK_CALLS if hasattr(method, "on_calls") else _TASK_CALLS_IN_FULL
        size = min(max(calls // genotypes.samples, FEATURES_AT_ONCE), _MOST_TASK_VARIANTS)
        work = _VariantScreen(method, genotypes.select(source.match.samples), source.least_carriers)
        tasks = genotypes.parts(size, source.keep, done)
    answers = run_tasks(tasks, executor, work, source.files)
    if checkpoint is not None:
        answers = chain(checkpoint.read(), checkpoint.record(answers))
    pieces = chain.from_iterable(answers)
    return with_progress(pieces, "Screening", inputs.count, lambda piece: len(piece.features))


def _screen_chunk(method: Any, load: Loader) -> list[Screened]:
    names, values = load()
    return [Screened(pa.table([names], ["feature"]), method(values))] if len(names) else []


@dataclass(frozen=True, eq=False)
class _VariantScreen:
    method: Any
    people: "Selection"
    least_carriers: int

    def __call__(self, part: "Part") -> list[Screened]:
        blocks = part.read(self.people, self.least_carriers)
        if hasattr(self.method, "on_calls"):
            pieces = [Screened(variants, self.method.on_calls(calls)) for variants, calls in blocks]
        else:
            columns = self.people.columns
            pieces = [Screened(about, self.method(calls.dense(columns))) for about, calls in blocks]
        return [Screened.joined(pieces)] if pieces else []
