"""Pictures. Each function returns a matplotlib figure."""

from cellfrac.report.plots.bars import composition
from cellfrac.report.plots.genes import attribution_map, attributions
from cellfrac.report.plots.heat import heat_map
from cellfrac.report.plots.maps import embedding, spatial

__all__ = ["attribution_map", "attributions", "composition", "embedding", "heat_map", "spatial"]
