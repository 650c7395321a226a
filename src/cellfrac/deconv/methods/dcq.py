"""The digital cell quantifier."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellfrac.deconv.classic import regression
from cellfrac.deconv.classic.answer import on_signature
from cellfrac.deconv.contract import Method

ALPHA = 0.05
PENALTY = 0.2  # of the smallest that gives an empty model


def fit(signature: np.ndarray, samples: np.ndarray) -> np.ndarray:
    penalties = PENALTY * regression.largest_penalty(signature, samples, ALPHA)
    return next(regression.elastic_net_path(signature, samples, ALPHA, penalties[None]))


METHOD = Method(
    name="dcq",
    summary="A strongly penalised elastic net, made for changes between samples",
    citation="Altboum et al. 2014, Mol Syst Biol 10:720",
    needs=frozenset({"reference"}),
    prepare=partial(on_signature, fit=fit),
)
