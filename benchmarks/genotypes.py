"""Screens of PLINK files of a biobank's size, beside SPACox and beside only reading the file.

The files take about 4 GB of the temporary folder.
"""

import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

import survquant as sq
from benchmarks.harness import Case, Limit, r_peer, timed
from benchmarks.screening import peak_memory
from studies import biobank

FORMULA = biobank.formula()
_DISTINCT, _PEER_VARIANTS = 500, 500

_R_NULL = """
ids <- paste0("p", seq_len(nrow(d)) - 1); invisible(capture.output(
  null <- SPACox_Null_Model({formula}, data = d, pIDs = ids, gIDs = ids, length.out = 1000)))
"""
_R_SCREEN = 'SPACox.plink(null, "{stem}", tempfile())'


@cache
def cohort(people: int):
    return biobank.cohort(people, 0.05)


@cache
def _distinct(people: int) -> np.ndarray:
    frequencies = np.random.default_rng(0).permutation(np.geomspace(0.0005, 0.5, _DISTINCT))
    return biobank.by_frequency(people, frequencies)


@cache
def bed(folder: Path, people: int, variants: int) -> Path:
    """Further variants are the first few hundred with the people rotated, which is far quicker."""
    blocks = (np.roll(_distinct(people), 7 * at, axis=1) for at in range(variants // _DISTINCT))
    return biobank.write_bed(folder / f"{people}-{variants}.bed", cohort(people)["id"], blocks)


def _read(path: Path) -> None:
    room = bytearray(1 << 22)
    with path.open("rb", buffering=0) as file:
        while file.readinto(room):
            pass


def _dense(refit_below: float | None) -> float:
    data = cohort(100_000)
    features = sq.simulate.features(len(data), 256).set_axis(data["id"], axis=1)
    return timed(lambda: sq.screen(FORMULA, data, features, id="id", refit_below=refit_below))()


def _cases(folder: Path) -> Iterator[Case | Limit]:
    @cache
    def screen(people: int, variants: int, method: str = "cox") -> float:
        taus = None if method == "cox" else [0.01, 0.03]
        arguments = FORMULA, cohort(people), bed(folder, people, variants)
        return timed(lambda: sq.screen(*arguments, id="id", method=method, taus=taus).table())()

    def each(people: int, variants: int) -> float:
        """The time of one more variant, which leaves out the fit of the covariates."""
        return (screen(people, variants) - screen(people, _DISTINCT)) / (variants - _DISTINCT)

    def spacox() -> float:
        """Its null model is not timed."""
        code = _R_SCREEN.format(stem=bed(folder, 100_000, _PEER_VARIANTS).with_suffix(""))
        data, setup = cohort(100_000).drop(columns="id"), _R_NULL.format(formula=FORMULA)
        scale = 50_000 / _PEER_VARIANTS
        return r_peer(code, data, packages="survival SPACox", setup=setup, scale=scale)()

    def memory(variants: int) -> float:
        return peak_memory(FORMULA, cohort(500_000), bed(folder, 500_000, variants))

    def sized(work: str, people: int, variants: int, method: str = "cox") -> Case:
        return Case(
            f"{work} from PLINK, {people:,} × {variants:,}",
            lambda: screen(people, variants, method),
            "only reading the file",
            lambda: timed(lambda: _read(bed(folder, people, variants)))(),
        )

    work = "Cox screen from PLINK, 100,000 × 50,000, 12 covariates"
    yield Case(
        work, lambda: screen(100_000, 50_000), "R `SPACox`, scaled", spacox, target=60, page=True
    )
    for shape in ((100_000, 50_000), (500_000, 20_000)):
        yield sized("Cox screen", *shape)
        yield sized("Quantile score screen, two τ,", *shape, "quantile-score")
    yield Case(
        "Cox screen of dense features with `refit_below`, 100,000 × 256",
        lambda: _dense(1e-4),
        "our full fit of each",
        lambda: _dense(None),
    )
    yield Limit(
        "PLINK: time at ten times the variants",
        lambda: screen(100_000, 50_000) / screen(100_000, 5_000),
        "×",
        11,
    )
    yield Limit(
        "PLINK: a variant's time at five times the people",
        lambda: each(500_000, 20_000) / each(100_000, 50_000),
        "×",
        6,
    )
    yield Case("PLINK: 10 million variants in 500,000 people", lambda: 1e7 * each(500_000, 20_000))
    for variants in (2_000, 20_000):
        work = f"PLINK: process memory beyond the table, 500,000 × {variants:,}"
        yield Limit(
            work, lambda variants=variants: memory(variants), " GB", 1, page=variants == 2_000
        )


def cases() -> Iterator[Case | Limit]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _cases(Path(folder))
