"""EpiDISH's robust partial correlations."""

from __future__ import annotations

from functools import partial

from cellfrac.deconv.classic import regression
from cellfrac.deconv.classic.answer import on_signature
from cellfrac.deconv.contract import Method

METHOD = Method(
    name="epidish",
    summary="Robust partial correlations; rlr with at most 50 iterations",
    citation="Teschendorff et al. 2017, BMC Bioinformatics 18:105",
    needs=frozenset({"reference"}),
    prepare=partial(on_signature, fit=partial(regression.huber, iterations=50)),
)
