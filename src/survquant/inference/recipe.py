"""What every model's call does: it remembers its options, and it loops over imputations."""

import functools
import pickle
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from survquant.data.expressions import shared_coding
from survquant.data.imputed import Imputed
from survquant.inference.parallel import parallel_map, with_progress

Call = TypeVar("Call", bound=Callable[..., Any])
Answer = TypeVar("Answer")

# A quicker fit spends most of its time in Python, where threads take turns.
_SECONDS_FOR_THREADS = 0.02


def if_picklable(value: Any) -> Any:
    """The value, or None if it holds something like a lambda, which would spoil a whole pickle."""
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    return value


def over_imputations(
    call: Callable[..., Answer], formula: str, data: Imputed, options: Mapping[str, Any]
) -> list[Answer]:
    """`call(formula, table, **options)` for each completed table, all with the first one's coding.

    An option that was itself made from imputed data has a method `for_imputation(k)`, which gives
    its part for table k.
    """
    data.check_suits(formula, options)
    coding: dict[str, Any] = {}

    def answer(at: int, **shared: Any) -> Answer:
        own = {
            name: value.for_imputation(at) if hasattr(value, "for_imputation") else value
            for name, value in options.items()
        }
        with shared_coding(coding):
            return call(formula, data[at], **own | shared)

    start = time.thread_time()
    first, later = answer(0), range(1, len(data))
    is_quick = time.thread_time() - start < _SECONDS_FOR_THREADS
    if (taus := getattr(first, "taus", None)) is None:
        answers = parallel_map(answer, later, is_short=is_quick)
    else:
        # A quantile fit's replicates already use every core. Its default taus depend on the data,
        # so the later tables are given those of the first.
        answers = (answer(at, taus=taus) for at in later)
    return [first, *with_progress(answers, "Fitting imputations", len(later))]


def model_call(call: Call) -> Call:
    """Mark a public `call(formula, data, **options)`, whose result then has those `options`.

    Given imputations as its data, the call is made on each, and the results are pooled.
    """

    @functools.wraps(call)
    def fit(formula: str, data: Any, **options: Any) -> Any:
        if isinstance(data, Imputed):
            result = data.pooled(over_imputations(fit, formula, data, options))
        else:
            result = call(formula, data, **options)
        vars(result)["options"] = options
        return result

    return cast(Call, fit)
