"""Ordinary least squares."""

from __future__ import annotations

from functools import partial

from cellfrac.deconv.classic import regression
from cellfrac.deconv.classic.answer import on_signature
from cellfrac.deconv.contract import Method

METHOD = Method(
    name="ols",
    summary="Least squares with an intercept",
    citation="Chambers, Hastie and Pregibon 1990, Compstat",
    needs=frozenset({"reference"}),
    prepare=partial(on_signature, fit=regression.ordinary),
)
