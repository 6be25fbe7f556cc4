"""The genotypes in `files/`, and how PLINK 2 (v2.00a3.5) wrote them.

Run `python -m tests.genotypes.simulated` with plink2 on the path to write them again.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

FILES = Path(__file__).parent / "files"
PEOPLE, VARIANTS = 203, 24
IDS = [f"p{at}" for at in range(PEOPLE)]
MALE = np.arange(PEOPLE) % 2 == 0
ON_X = np.arange(VARIANTS) >= 21


def counts():
    """Alternate alleles, with gaps. Men have 0 or 2 on X. The fourth variant is constant."""
    random = np.random.RandomState(1)  # its stream never changes
    shares = np.tile([0.3, 0.9, 0.02, 0.5, 0.1, 0.7], 4)[:, None]
    values = random.binomial(2, shares, (VARIANTS, PEOPLE)).astype(float)
    values[np.ix_(ON_X, MALE)] = 2 * random.binomial(1, shares[ON_X], (3, MALE.sum()))
    values[3] = 0
    values[::2][random.rand(VARIANTS // 2, PEOPLE) < 0.05] = np.nan
    names = [f"rs{at + 1}" for at in range(VARIANTS)]
    names[5] = "1:3005000:A:GT"  # which has no ID in the files
    return pd.DataFrame(values, names, IDS)


def dosages():
    """The same with noise, in steps that every format stores almost exactly."""
    exact = counts()
    noise = np.random.RandomState(2).randint(0, 4, exact.shape) / 16 * (np.arange(PEOPLE) % 3 > 0)
    return exact + np.where(exact == 2, -noise, noise) * (np.arange(VARIANTS) != 3)[:, None]


def vcf_text(rows, samples=IDS, fields="GT"):
    """Rows are lists of chromosome, position, ID, REF, ALT and then each sample's cell."""
    head = ["##fileformat=VCFv4.2", *(f"##contig=<ID={name}>" for name in ("1", "2", "X"))]
    head.append('##FORMAT=<ID=GT,Number=1,Type=String,Description="Call">')
    head.append('##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage">')
    head.append("\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *samples]))
    lines = ["\t".join(map(str, [*row[:5], ".", ".", ".", fields, *row[5:]])) for row in rows]
    return "\n".join(head + lines) + "\n"


def _rows(with_dosages):
    for at, (calls, doses) in enumerate(zip(counts().values, dosages().values, strict=True)):
        cells = []
        for call, dose, single in zip(calls, doses, MALE & ON_X[at], strict=True):
            cell = {0: "0", 2: "1"}.get(call, ".") if single else None
            cell = cell or {0: "0/0", 1: "0/1", 2: "1/1"}.get(call, "./.")
            dose = "." if np.isnan(dose) else dose / (1 + single)
            cells.append(f"{cell}:{dose}" if with_dosages else cell)
        chromosome = "X" if ON_X[at] else 1 + at // 12
        name, alternate = (".", "GT") if at == 5 else (f"rs{at + 1}", "G")
        yield [chromosome, 3_000_000 + 1000 * at, name, "A", alternate, *cells]


def three_alleles():
    """Each person's two alleles at three sites, of which the second has three alleles."""
    random = np.random.RandomState(3)
    return np.stack([random.randint(0, kinds, (PEOPLE, 2)) for kinds in (2, 3, 2)])


def _write(folder):
    def plink(source, name, *options):
        command = ["plink2", "--vcf", *source, "--update-sex", folder / "sex", *options]
        subprocess.run([*command, "--silent", "--out", FILES / name], check=True)
        (FILES / f"{name}.log").unlink()

    sexes = (f"{name} {2 - male}\n" for name, male in zip(IDS, MALE, strict=True))
    (folder / "sex").write_text("#IID SEX\n" + "".join(sexes))
    (calls := folder / "calls.vcf").write_text(vcf_text(_rows(False)))
    for options in ("--make-bed", "--make-pgen", "--export vcf bgz", "--export bcf"):
        plink([calls], "calls", *options.split())
    plink([calls], "calls", "--export", "bgen-1.2", "ref-first", "bits=8")
    plink([calls], "ref_last", "--export", "bgen-1.2", "bits=8")
    (doses := folder / "dosages.vcf").write_text(vcf_text(_rows(True), fields="GT:DS"))
    for options in (
        "--make-pgen vzs",
        "--export vcf bgz vcf-dosage=DS",
        "--export bgen-1.3 ref-first",
    ):
        plink([doses, "dosage=DS"], "dosages", *options.split())
    rows = [
        [1, at + 1, f"rs{at + 1}", "A", "G,T" if at == 1 else "G", *(f"{a}/{b}" for a, b in site)]
        for at, site in enumerate(three_alleles())
    ]
    (several := folder / "alleles.vcf").write_text(vcf_text(rows))
    for options in ("--make-pgen", "--export vcf bgz"):
        plink([several], "alleles", *options.split())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        _write(Path(name))
