from . import datasets as datasets
from . import learn as learn
from . import simulate as simulate
from .confounding.propensity import propensity_weights as propensity_weights
from .curves.baseline import baseline_table as baseline_table
from .curves.incidence import cumulative_incidence as cumulative_incidence
from .curves.logrank import logrank as logrank
from .curves.rates import incidence_rates as incidence_rates
from .curves.survival import kaplan_meier as kaplan_meier
from .curves.survival import nelson_aalen as nelson_aalen
from .curves.turnbull import turnbull as turnbull
from .data import layout as layout
from .data.dates import follow_up as follow_up
from .data.naming import with_labels as with_labels
from .errors import InputError as InputError
from .forest.quantile_forest import quantile_forest as quantile_forest
from .hazards.cox import cox as cox
from .hazards.fine_gray import fine_gray as fine_gray
from .hazards.weighted import weighted_cox as weighted_cox
from .imputation.impute import impute as impute
from .imputation.pool import pool as pool
from .io import portals as portals
from .io.matrices.labelled_arrays import labelled as labelled
from .io.tables import read_table as read_table
from .parametric.aft import aft as aft
from .penalised_models.penalised_regression import penalised as penalised
from .quantile.quantile_regression import quantile_regression as quantile_regression
from .quantile.questions.attained_age import attained_age as attained_age
from .quantile.unconditional import (
    unconditional_quantile_regression as unconditional_quantile_regression,
)
from .report.analysis import analyze as analyze
from .report.export import export as export
from .report.export import table_text as table_text
from .report.export_gwas import export_gwas as export_gwas
from .report.model_comparison import compare_models as compare_models
from .screening.sample_clusters import cluster_samples as cluster_samples
from .screening.screen import screen as screen
from .stored.loading import load as load
from .trials.effects import trial_effects as trial_effects
from .trials.participants import participants as participants
from .trials.subgroups import subgroups as subgroups

__version__: str
