"""WGCNA's proportionsInAdmixture, which is ordinary least squares on markers."""

from __future__ import annotations

from functools import partial

from cellfrac.deconv.classic import regression
from cellfrac.deconv.classic.answer import on_signature
from cellfrac.deconv.contract import Method

METHOD = Method(
    name="proportionsinadmixture",
    summary="WGCNA's linear estimate from markers; the same algorithm as ols",
    citation="Langfelder and Horvath 2008, BMC Bioinformatics 9:559",
    needs=frozenset({"reference"}),
    prepare=partial(on_signature, fit=regression.ordinary),
)
