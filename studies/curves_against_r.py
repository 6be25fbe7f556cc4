"""Compares curves and their tests with R's survival and cmprsk on small random data sets.

python -m studies.curves_against_r [DATA_SETS]
"""

import sys

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import survquant as sq
from studies.against_r import compare, report

PLAIN, FREQUENCY, SAMPLING, CLUSTERED = range(4)
TAUS = [0.2137, 0.4871]  # no curve is flat at these, where R would take a midpoint

# Frequency weights reach R as repeated rows. Values that R leaves undefined, or defines by
# another convention, are masked on both sides: errors where a probability is 0 or 1.
_THEIRS = """function(d) {
  kind <- d$kind[1]; delayed <- any(d$entry > 0); robust <- kind >= 2
  if (kind == 1) d <- d[rep(seq_len(nrow(d)), d$weight), ]
  if (kind != 2) d$weight <- 1
  d$row <- seq_len(nrow(d)); if (kind != 3) d$family <- d$row
  d$y <- if (delayed) Surv(d$entry, d$time, d$event) else Surv(d$time, d$event)
  state <- factor(d$cause, 0:2)
  d$states <- if (delayed) Surv(d$entry, d$time, state) else Surv(d$time, state)
  d <<- d  # residuals() looks for the data globally
  fit <- if (robust) survfit(y ~ group, d, weights = weight, id = row, cluster = family,
                             robust = TRUE, conf.type = "log-log")
         else survfit(y ~ group, d, conf.type = "log-log")
  inside <- fit$surv > 1e-12 & fit$surv < 1
  error <- if (fit$logse) fit$std.err * fit$surv else fit$std.err
  out <- list("at risk" = fit$n.risk, survival = fit$surv, "survival error" = error[inside],
              "survival limits" = rbind(fit$lower, fit$upper)[, inside],
              hazard = fit$cumhaz, "hazard error" = fit$std.chaz)
  taus <- c(0.2137, 0.4871); q <- quantile(fit, taus)
  out$percentiles <- t(q$quantile)
  horizon <- min(tapply(d$time, d$group, max))
  if (!delayed && !robust) out[["restricted mean"]] <-
    attempt(t(summary(fit, rmean = horizon)$table[, c("rmean", "se(rmean)")]))
  if (!delayed && kind == 2) out[["restricted mean, robust error"]] <- attempt(
    sqrt(tapply(residuals(fit, times = horizon, type = "rmst", weighted = TRUE)^2, d$group, sum)))
  # R's quantile() reads a band as if it never rose, and a robust one as certain where S = 0.
  # So its bands' first crossings are always compared, and its own limits where neither occurs.
  bands <- data.frame(time = fit$time, lower = fit$lower, upper = fit$upper)
  bands <- split(bands[inside, ], factor(rep(seq_along(fit$strata), fit$strata))[inside])
  crossings <- function(b) sapply(1 - taus, function(s)
    c(b$time[b$lower <= s][1], b$time[b$upper <= s][1]))
  limits <- matrix(sapply(bands, crossings), 2)
  limits[1, ] <- pmin(limits[1, ], out$percentiles, na.rm = TRUE)
  out[["percentile limits, bands"]] <- limits
  falling <- sapply(bands, function(b) !is.unsorted(-b$lower) && !is.unsorted(-b$upper))
  if (all(falling) && all(fit$surv > 1e-12))
    out[["percentile limits, quantile()"]] <- rbind(c(t(q$lower)), c(t(q$upper)))

  multi <- survfit(states ~ group, d, weights = weight, id = row, cluster = family)
  seen <- sort(unique(d$cause[d$cause > 0])) + 1
  out$incidence <- multi$pstate[, seen]
  if (robust || !delayed)
    out[["incidence error"]] <- multi$std.err[, seen][out$incidence < 1 - 1e-9]

  if (!robust && !delayed) {
    for (rho in c(0, 1, 0.5)) out[[paste("log-rank, rho", rho)]] <-
      attempt(survdiff(y ~ group + strata(site), d, rho = rho)$chisq)
    for (rho in 0:1) out[[paste("Gray, rho", rho)]] <-
      attempt(cuminc(d$time, d$cause, d$group, d$site, rho = rho)$Tests[, "stat"])
  }
  if (!robust && delayed) out[["log-rank, delayed entry"]] <- attempt({
    cuts <- unique(d[d$event == 1, c("site", "time")])
    tables <- mapply(function(site, time) {
      at <- d$site == site & d$entry < time & d$time >= time
      table(factor(d$group)[at], factor(d$event[at] & d$time[at] == time, c(FALSE, TRUE)))
    }, cuts$site, cuts$time, SIMPLIFY = "array")
    mantelhaen.test(tables[, , apply(tables, 3, sum) > 1], correct = FALSE)$statistic
  })
  if (robust) out[["log-rank, robust"]] <- attempt(coxph(y ~ factor(group) + strata(site), d,
    weights = weight, cluster = family, ties = "breslow", iter.max = 0)$rscore[1])
  # Where the variance is singular, R answers -1 or 0. We drop degrees of freedom, or give NaN.
  singular <- grepl("Gray", names(out)) & sapply(out, function(x) any(x < 0))
  out[!singular & !(names(out) == "log-rank, robust" & sapply(out, identical, 0))]
}"""


def data_set(seed: int) -> pd.DataFrame:
    """From 9 to 50 rows in two or three groups, with one of four kinds of weight or cluster."""
    random = np.random.default_rng(seed)
    n, kind = int(random.integers(9, 51)), seed % 4
    time = np.ceil(random.exponential(random.choice([2, 8, 1000]), n))
    delayed = random.random() < 0.4
    cause = np.where(random.random(n) < random.uniform(0, 0.6), 0, random.integers(1, 3, n))
    cause[0] = 1
    weights = {FREQUENCY: random.integers(1, 4, n), SAMPLING: random.uniform(0.2, 5, n)}
    columns = {
        "entry": np.floor(time * random.random(n)) * (random.random(n) < 0.5) * delayed,
        "time": time,
        "cause": cause,
        "event": (cause > 0) * 1,
        "group": np.arange(n) % random.integers(2, 4),
        "site": random.integers(0, random.integers(1, 4), n),
        "family": random.permutation(np.arange(n) // 2),
        "weight": weights.get(kind, 1),
    }
    return pd.DataFrame(columns).assign(kind=kind)


def ours(data: pd.DataFrame) -> dict[str, ArrayLike]:
    kind, delayed = data["kind"].iloc[0], data["entry"].any()
    robust, times = kind >= SAMPLING, "entry, time" if delayed else "time"
    options = {
        FREQUENCY: {"frequency_weights": "weight"},
        SAMPLING: {"sampling_weights": "weight"},
        CLUSTERED: {"cluster": "family"},
    }.get(kind, {})
    formula = f"Surv({times}, event) ~ group"
    fit = sq.kaplan_meier(formula, data, **options)
    curve, hazard = fit.table(), sq.nelson_aalen(formula, data, **options).table()
    inside, percentiles = curve.query("0 < estimate < 1"), fit.percentiles(TAUS)
    stratified = f"{formula} + strata(site)"
    risks = sq.cumulative_incidence(stratified.replace("event", "cause"), data, **options)
    incidence = risks.table()
    found = {
        "at risk": curve["at_risk"],
        "survival": curve["estimate"],
        "survival error": inside["std_error"],
        "survival limits": inside[["lower", "upper"]],
        "hazard": hazard["estimate"],
        "hazard error": hazard["std_error"],
        "percentiles": percentiles["estimate"],
        "percentile limits, bands": percentiles[["lower", "upper"]],
        "percentile limits, quantile()": percentiles[["lower", "upper"]],
        "incidence": incidence["estimate"],
    }
    if robust or not delayed:
        found["incidence error"] = incidence.query("estimate < 1")["std_error"]
    if kind == SAMPLING and not delayed:
        found["restricted mean, robust error"] = fit.restricted_mean()["std_error"]
    if robust or delayed:
        name = "log-rank, robust" if robust else "log-rank, delayed entry"
        return found | {name: sq.logrank(stratified, data, **options).statistic}
    found["restricted mean"] = fit.restricted_mean()[["estimate", "std_error"]]
    for rho in (0, 1, 0.5):
        test = sq.logrank(
            stratified, data, weighting="fleming-harrington", powers=(rho, 0), **options
        )
        found[f"log-rank, rho {rho}"] = test.statistic
    return found | {f"Gray, rho {rho}": risks.gray_test(power=rho)["statistic"] for rho in (0, 1)}


def main(count: int = 1_000) -> int:
    frames = [data_set(seed) for seed in range(count)]
    return report(compare(frames, ours, _THEIRS, packages="survival cmprsk"))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
