"""Pictures. Each function returns a matplotlib figure; `cellfrac.pl` is their public face."""

from cellfrac.report.plots.accuracy import against_truth
from cellfrac.report.plots.bars import composition
from cellfrac.report.plots.cohort import effects, groups
from cellfrac.report.plots.diagnostics import reference_diagnostics, training_curves
from cellfrac.report.plots.genes import attribution_map, attributions
from cellfrac.report.plots.heat import heat_map
from cellfrac.report.plots.maps import embedding, spatial

__all__ = [
    "against_truth",
    "attribution_map",
    "attributions",
    "composition",
    "effects",
    "embedding",
    "groups",
    "heat_map",
    "reference_diagnostics",
    "spatial",
    "training_curves",
]
