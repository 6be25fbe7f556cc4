"""Start-stop rows for covariates that change over time, and for repeated events.

Each helper takes follow-up, as one row for each subject or as the rows that another helper made,
and returns it cut into rows (start, stop]. A row holds only what was known at its start.
"""

from survquant.data.layout.measurements import change_from_baseline, from_long, from_wide
from survquant.data.layout.repeated import marginal_events, repeated_events
from survquant.data.layout.treatment_episodes import episodes

__all__ = [
    "change_from_baseline",
    "episodes",
    "from_long",
    "from_wide",
    "marginal_events",
    "repeated_events",
]
