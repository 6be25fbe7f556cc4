"""Start-up is short only while a call leaves alone what it does not use."""

import subprocess
import sys

UNUSED = {
    *("scipy.stats", "scipy.optimize", "scipy.interpolate", "matplotlib.pyplot"),
    *("survquant.screening.screen_result", "survquant.imputation.impute", "survquant.forest"),
    *("survquant.confounding.propensity", "survquant.parametric", "survquant.penalised_models"),
}


def test_a_plain_report_imports_only_what_it_uses():
    code = (
        "import sys, survquant as sq; "
        "sq.analyze('Surv(time, event) ~ sex', 'lung', replicates=20); print(*sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "survquant.report.analysis" in run.stdout
    assert not UNUSED.intersection(run.stdout.split())
