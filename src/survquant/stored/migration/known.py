"""Every name that a pickle may use, and where those of earlier releases are now.

A class that a result holds, or caches, must be listed here. When one moves, its old place stays
in `_MOVED`.
"""

_KEPT = "stored.migration.kept"

# Modules of survquant whose classes are now in another.
_MOVED = {
    "curves.events": "curves.event_counts",
    "data.features": "io.features",
    "data.matrices.chunks": "io.matrices.chunks",
    "data.matrices.frames": "io.matrices.frames",
    "data.matrices.parquet": "io.matrices.parquet",
    "data.matrices.text": "io.matrices.text",
    "data.matrices.zarr": "io.matrices.zarr",
    "forest.result": "forest.forest_result",
    "kernels.band": "kernels.simplex.band",
    "learn.selection": "learn.screen_selector",
    "parametric.result": "parametric.aft_result",
    "quantile.exact": "quantile.methods.exact",
    "quantile.grids": "quantile.methods.grids",
    "quantile.influence": "quantile.methods.recentred_influence",
    "quantile.laplace": "quantile.methods.laplace",
    "quantile.powell": "quantile.methods.powell",
    "quantile.problem": "quantile.linear_program.rows",
    "quantile.questions.adjusted": "regression.adjusted_curves",
    "quantile.questions.dose_response": "regression.dose_response",
    "quantile.questions.interaction": "regression.interaction",
    "quantile.regression": "quantile.quantile_regression",
    "quantile.result": "quantile.quantile_result",
    "report.result": "report.finished_report",
    "screening.clusters": "screening.sample_clusters",
    "screening.result": "screening.screen_result",
}

# Single classes that moved, or that have a stand-in.
_REPLACED = {
    "data.cohort.Sample": "data.who_was_analysed.Sample",
    "hazards.study.Labels": f"{_KEPT}.Retired",
    "hazards.variance.Units": f"{_KEPT}.Retired",
    "inference.resampling.Resampled": "inference.replicates.Resampled",
    "quantile.incomplete.TwoStep": f"{_KEPT}.Retired",
    "quantile.incomplete._LogScale": f"{_KEPT}.Retired",
    "quantile.leverage.Leverage": f"{_KEPT}.Retired",
    "quantile.questions.population.Curve": f"{_KEPT}.KeptCurve",
    "quantile.working_model.Point": f"{_KEPT}.Retired",
    "quantile.working_model.WorkingModel": f"{_KEPT}.Retired",
}

_OURS = {
    "confounding.assignment": "Assigned",
    "confounding.propensity_result": "PropensityWeights WeightedTable",
    "curves.baseline": "BaselineTable",
    "curves.event_counts": "EventTable Timeline",
    "curves.groups": "Group",
    "curves.incidence": "CumulativeIncidence",
    "curves.influence": "Influence",
    "curves.logrank": "LogRank MaxCombo",
    "curves.npmle": "Distribution",
    "curves.rates": "IncidenceRates",
    "curves.survival": "KaplanMeier NelsonAalen",
    "curves.turnbull": "Turnbull",
    "data.cohort": "Cohort",
    "data.columns": "Factor",
    "data.design": "Covariates Design Term",
    "data.estimated_weights": "WeightedRows",
    "data.estimation": "Estimation",
    "data.formula": "Expression Formula",
    "data.outcome": "Outcome",
    "data.samples": "SampleMatch",
    "data.selection": "Selection",
    "data.who_was_analysed": "Sample",
    "forest.forest_result": "ForestResult",
    "forest.trees": "Forest",
    "hazards.censoring_choice": "Dependence",
    "hazards.cox": "CoxResult FrailtyResult",
    "hazards.cumulative_hazards": "Baseline",
    "hazards.expansion": "Trend",
    "hazards.fine_gray": "FineGrayResult",
    "hazards.frailty.frailty_estimates": "FrailtyEstimates",
    "hazards.frailty.group_information": "GroupInformation",
    "hazards.frailty.group_layout": "GroupLayout",
    "hazards.frailty.integrated_likelihood": "VarianceProfile Visit",
    "hazards.frailty.marginal_baseline": "MarginalBaseline",
    "hazards.frailty.penalised_likelihood": "FrailSolution Point",
    "hazards.problem": "Block CensoringGroup CensoringSets Effect FollowedGroup Lingering Problem "
    "Reweighting Tied",
    "hazards.risk_sets": "RiskSets Spans",
    "hazards.significance": "Estimates",
    "hazards.solver": "Solution",
    "hazards.sweep": "Efron Layer Sweep",
    "hazards.time_effects": "Course",
    "hazards.weighted": "WeightedCoxResult",
    "imputation.imputations": "Imputations",
    "imputation.pooled_curve": "PooledCurve",
    "imputation.pooled_groups": "PooledCurves PooledKaplanMeier",
    "imputation.pooled_hazards": "PooledFrailty PooledHazards PooledIncidence",
    "imputation.pooled_quantiles": "PooledQuantiles",
    "imputation.pooled_regression": "PooledRatios",
    "imputation.pooled_unconditional": "PooledUnconditional",
    "imputation.rubin": "Pooled",
    "inference.few_events": "Headcount",
    "inference.few_units": "Leverage",
    "inference.linearised": "Linearised",
    "inference.replicates": "Resampled",
    "inference.resampling": "Multipliers",
    "inference.satterthwaite": "Satterthwaite",
    "inference.units": "Units",
    "inference.wald": "ChiSquare Student",
    "io.features": "FeatureSource",
    "io.genotypes.bgen_files": "BgenFile",
    "io.genotypes.plink": "PlinkFile",
    "io.genotypes.sets": "Genotypes",
    "io.genotypes.vcf": "VcfFile",
    "io.matrices.annotated": "_from_file",
    "io.matrices.chunks": "Matrix",
    "io.matrices.frames": "_by_columns _by_rows",
    "io.matrices.parquet": "_by_columns _by_parts _by_rows",
    "io.matrices.text": "_Text _by_columns _by_rows",
    "io.matrices.zarr": "_Store _slabs",
    "io.transforms": "Preparation",
    "kernels.forest.grow": "Training",
    "kernels.forest.read": "Trees",
    "kernels.simplex.band": "Rows",
    "learn.models": "CoxRegressor ForestRegressor QuantileRegressor",
    "learn.penalised_estimators": "PenalisedCoxRegressor PenalisedQuantileRegressor",
    "learn.screen_selector": "ScreenSelector",
    "parametric.likelihood": "Estimate",
    "parametric.aft_result": "AFTResult",
    "penalised_models.kept_markers": "Markers",
    "penalised_models.penalised_cox": "PenalisedCox",
    "penalised_models.penalised_quantile": "PenalisedQuantile",
    "penalised_models.shrunk": "Shrunk",
    "penalised_models.store": "Block Store",
    "plots.style": "Plot",
    "quantile.censoring_weights": "Period",
    "quantile.coefficients": "Coefficients",
    "quantile.diagnostics.common": "Check",
    "quantile.diagnostics.linearity": "LackOfFit Paths",
    "quantile.diagnostics.worm": "Worm",
    "quantile.estimator": "Mirrored Resampling Solution",
    "quantile.evidence": "Evidence Sides",
    "quantile.linear_program.rows": "Problem",
    "quantile.methods.delayed_entry": "DelayedEntry EntryProblem",
    "quantile.methods.exact": "ExactProcess",
    "quantile.methods.grids": "GridProcess",
    "quantile.methods.intervals": "TwoStep _Scale",
    "quantile.methods.laplace": "Laplace",
    "quantile.methods.powell": "Powell",
    "quantile.methods.recentred_influence": "InfluenceRegression",
    "quantile.methods.smoothed": "SmoothedProcess",
    "quantile.methods.splines": "Splines",
    "quantile.methods.working_model": "WorkingModel",
    "quantile.model": "QuantileModel",
    "quantile.percentile_predictions": "Response",
    "quantile.quantile_regression": "Method",
    "quantile.quantile_result": "QuantileResult",
    "quantile.questions.attained_age": "AttainedAge",
    "quantile.questions.distribution": "Distribution",
    "quantile.questions.mean_curve": "StepCurve",
    "quantile.questions.planes": "Planes",
    "quantile.unconditional": "UnconditionalResult",
    "regression.adjusted_curves": "AdjustedCurves",
    "regression.dose_response": "DoseResponse",
    "regression.interaction": "Interaction",
    "regression.point_curves": "PointCurve",
    "regression.reported_effects": "ReportedEffects",
    "regression.scale": "Scale",
    "regression.validation.validated": "HeldOut Validation",
    "regression.wald_regression": "Effects _MeanCurve",
    "report.draft": "Picture Section Table Text",
    "report.finished_report": "Report",
    "report.model_comparison": "ModelComparison",
    "screening.sample_clusters": "Clusters",
    "screening.inputs": "ScreenInputs",
    "screening.joint": "JointModel",
    "screening.chosen_markers": "Markers",
    "screening.screen_result": "ScreenResult",
    "screening.joint_predictions": "Chosen",
    "screening.selection_intervals": "CurveAfterSelection",
    "trials.effects": "TrialEffects",
    "trials.marked": "MarkedFit",
    "trials.participants": "Participants",
    "trials.subgroups": "Subgroups",
    _KEPT: "KeptCurve KeptEffects KeptEstimator KeptFunction KeptJointModel KeptUnconditional "
    "Retired",
}

_TIME_FUNCTIONS = "exp log log10 log1p log2 sqrt square"

# What tables, arrays, formulas and labels are made of, in each supported version of the libraries.
_DATA = {
    "_codecs": "encode",
    "ast": "Add And BinOp BoolOp Call Compare Constant Div Eq Gt GtE In List Load Lt LtE Mult Name "
    "Not NotEq NotIn Or Pow Sub Tuple UAdd USub UnaryOp keyword",
    "builtins": "bytearray bytes complex frozenset object range set slice",
    "collections": "OrderedDict",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "functools": "partial",
    "numpy": f"dtype ndarray {_TIME_FUNCTIONS}",
    "numpy._core._multiarray_umath": _TIME_FUNCTIONS,  # as NumPy 2.1 names them
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy._core.numeric": "_frombuffer",
    "numpy.ma": "MaskedArray",
    "numpy.ma.core": "_mareconstruct",
    "pathlib": "PosixPath WindowsPath",
    "pathlib._local": "PosixPath WindowsPath",
    "pyarrow.lib": "_restore_array chunked_array py_buffer type_for_alias",
    "sklearn.pipeline": "Pipeline",
    "zoneinfo": "ZoneInfo",
    "pandas": "ArrowDtype BooleanDtype Categorical CategoricalDtype CategoricalIndex DataFrame "
    "DatetimeIndex DatetimeTZDtype Float32Dtype Float64Dtype Index Int8Dtype Int16Dtype Int32Dtype "
    "Int64Dtype Interval IntervalDtype IntervalIndex MultiIndex NA PeriodDtype PeriodIndex "
    "RangeIndex Series StringDtype TimedeltaIndex UInt8Dtype UInt16Dtype UInt32Dtype UInt64Dtype",
    "pandas._libs.arrays": "__pyx_unpickle_NDArrayBacked",
    "pandas._libs.internals": "_unpickle_block",
    "pandas._libs.interval": "Interval __pyx_unpickle_IntervalMixin",
    "pandas._libs.missing": "NA",
    "pandas._libs.tslibs.nattype": "_nat_unpickle",
    "pandas._libs.tslibs.offsets": "Day",
    "pandas._libs.tslibs.timedeltas": "_timedelta_unpickle",
    "pandas._libs.tslibs.timestamps": "_unpickle_timestamp",
    "pandas.arrays": "ArrowExtensionArray ArrowStringArray BooleanArray DatetimeArray "
    "FloatingArray IntegerArray IntervalArray PeriodArray StringArray TimedeltaArray",
    "pandas.core.arrays.arrow.array": "ArrowExtensionArray",
    "pandas.core.arrays.boolean": "BooleanArray BooleanDtype",
    "pandas.core.arrays.categorical": "Categorical",
    "pandas.core.arrays.datetimes": "DatetimeArray",
    "pandas.core.arrays.floating": "Float32Dtype Float64Dtype FloatingArray",
    "pandas.core.arrays.integer": "Int8Dtype Int16Dtype Int32Dtype Int64Dtype IntegerArray "
    "UInt8Dtype UInt16Dtype UInt32Dtype UInt64Dtype",
    "pandas.core.arrays.interval": "IntervalArray",
    "pandas.core.arrays.period": "PeriodArray",
    "pandas.core.arrays.string_": "StringArray StringDtype",
    "pandas.core.arrays.string_arrow": "ArrowStringArray",
    "pandas.core.arrays.timedeltas": "TimedeltaArray",
    "pandas.core.dtypes.dtypes": "ArrowDtype CategoricalDtype DatetimeTZDtype IntervalDtype "
    "PeriodDtype",
    "pandas.core.frame": "DataFrame",
    "pandas.core.indexes.base": "Index _new_Index",
    "pandas.core.indexes.category": "CategoricalIndex",
    "pandas.core.indexes.datetimes": "DatetimeIndex _new_DatetimeIndex",
    "pandas.core.indexes.interval": "IntervalIndex _new_IntervalIndex",
    "pandas.core.indexes.multi": "MultiIndex",
    "pandas.core.indexes.period": "PeriodIndex",
    "pandas.core.indexes.range": "RangeIndex",
    "pandas.core.indexes.timedeltas": "TimedeltaIndex _new_TimedeltaIndex",
    "pandas.core.internals.managers": "BlockManager SingleBlockManager",
    "pandas.core.series": "Series",
}

# What a report's figures are made of, by module of matplotlib.
_FIGURES = {
    "_enums": "CapStyle JoinStyle",
    "artist": "_XYPair",
    "axes._axes": "Axes",
    "axes._base": "_PropCycle _process_plot_var_args",
    "axis": "Ticker XAxis XTick YAxis YTick",
    "backend_bases": "_key_handler _mouse_handler",
    "cbook": "CallbackRegistry Grouper _OrderedSet _exception_printer",
    "collections": "FillBetweenPolyCollection LineCollection PathCollection PolyCollection",
    "colorizer": "Colorizer",
    "colors": "ListedColormap Normalize",
    "container": "BarContainer ErrorbarContainer",
    "figure": "SubFigure SubplotParams _AxesStack",
    "font_manager": "FontProperties",
    "gridspec": "GridSpec GridSpecFromSubplotSpec SubplotParams SubplotSpec",
    "layout_engine": "ConstrainedLayoutEngine PlaceHolderLayoutEngine",
    "legend": "Legend",
    "lines": "AxLine Line2D",
    "markers": "MarkerStyle",
    "offsetbox": "AnchoredText DrawingArea HPacker TextArea VPacker",
    "patches": "BoxStyle BoxStyle.Round BoxStyle.Square FancyBboxPatch Polygon Rectangle StepPatch",
    "path": "Path",
    "scale": "InvertedLogTransform LinearScale LogScale LogTransform",
    "spines": "Spine Spines",
    "text": "Annotation Text",
    "ticker": "AutoLocator FixedFormatter FixedLocator LogFormatterSciNotation LogLocator "
    "MaxNLocator NullFormatter NullLocator PercentFormatter ScalarFormatter",
    "transforms": "Affine2D Bbox BboxTransformFrom BboxTransformTo BlendedAffine2D "
    "BlendedGenericTransform CompositeAffine2D CompositeGenericTransform IdentityTransform "
    "ScaledTranslation TransformWrapper TransformedBbox TransformedPath",
}

# The methods that a pickle may look up, by the class of their owner or by its base.
_METHODS = {
    "Axes": "_remove_legend _unit_change_handler",
    "BoxStyle": "Round Square",
    "Figure": "_remove_suplabel delaxes pick",
    "Legend": "_findoffset",
    "MarkerStyle": "_set_circle _set_diamond _set_nothing _set_pixel _set_plus _set_plus_filled "
    "_set_point _set_square _set_star _set_thin_diamond _set_tickdown _set_tickleft _set_tickright "
    "_set_tickup _set_triangle_down _set_triangle_left _set_triangle_right _set_triangle_up "
    "_set_vline _set_x _set_x_filled",
    "SubFigure": "delaxes",
    "Transform": "get_affine get_matrix inverted transform transform_affine transform_non_affine "
    "transform_path transform_path_affine transform_path_non_affine",
    "ZoneInfo": "_unpickle",
    "list": "remove",
}

_KNOWN = {
    (prefix + module, name)
    for prefix, table in [("survquant.", _OURS), ("", _DATA), ("matplotlib.", _FIGURES)]
    for module, names in table.items()
    for name in names.split()
}


def present_name(module: str, name: str) -> tuple[str, str]:
    """Where a name that a pickle uses is now."""
    if module == "__builtin__":  # protocol 2 writes the names of Python 2
        return "builtins", "range" if name == "xrange" else name
    package, _, inner = module.partition(".")
    if package != "survquant":
        return module, name
    if replaced := _REPLACED.get(f"{inner}.{name}"):
        inner, _, name = replaced.rpartition(".")
    return f"survquant.{_MOVED.get(inner, inner)}", name


def is_known(module: str, name: str) -> bool:
    """Whether a present name is admitted."""
    return (module, name) in _KNOWN


def is_known_method(owner: object, name: str) -> bool:
    """Whether a pickle may hold this method of an object, or of a class."""
    kind = owner if isinstance(owner, type) else type(owner)
    return any(name in _METHODS.get(base.__name__, "").split() for base in kind.__mro__)
