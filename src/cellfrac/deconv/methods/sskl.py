"""Semi-supervised non-negative factorisation under the Kullback-Leibler divergence."""

from __future__ import annotations

from functools import partial

from cellfrac.deconv.classic import factorise
from cellfrac.deconv.contract import Method

METHOD = Method(
    name="sskl",
    summary="Factorises the cohort under the Kullback-Leibler divergence, markers held to their type",
    citation="Gaujoux and Seoighe 2012, Infect Genet Evol 12:913",
    needs=frozenset({"reference", "cohort"}),
    prepare=partial(factorise.semi_supervised, name="sskl", divergence=True),
)
