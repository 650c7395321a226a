"""Robust linear regression."""

from __future__ import annotations

from functools import partial

from cellfrac.deconv.classic import regression
from cellfrac.deconv.classic.answer import on_signature
from cellfrac.deconv.contract import Method

METHOD = Method(
    name="rlr",
    summary="Robust regression with Huber's loss",
    citation="Venables and Ripley 2002, Modern Applied Statistics with S",
    needs=frozenset({"reference"}),
    prepare=partial(on_signature, fit=partial(regression.huber, iterations=100)),
)
