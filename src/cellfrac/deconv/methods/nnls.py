"""Non-negative least squares."""

from __future__ import annotations

from functools import partial

from cellfrac.deconv.classic import factorise
from cellfrac.deconv.classic.answer import on_signature
from cellfrac.deconv.contract import Method

METHOD = Method(
    name="nnls",
    summary="Non-negative least squares",
    citation="Lawson and Hanson 1974, Solving Least Squares Problems",
    needs=frozenset({"reference"}),
    prepare=partial(on_signature, fit=factorise.least_squares_amounts),
)
