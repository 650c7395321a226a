"""The support-vector regression that the CIBERSORT paper describes."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellfrac.compute.normalise.plain import to_total, z_scores
from cellfrac.deconv.classic.answer import on_signature
from cellfrac.deconv.contract import Method
from cellfrac.progress import track

NUS = (0.25, 0.5, 0.75)


def fit(signature: np.ndarray, samples: np.ndarray) -> np.ndarray:
    from sklearn.svm import NuSVR

    design = z_scores(signature.reshape(1, -1)).reshape(signature.shape)
    answers = []
    for sample in track(z_scores(samples), "Fitting samples"):
        weights = np.concatenate([NuSVR(nu=nu, kernel="linear").fit(design, sample).coef_ for nu in NUS])
        candidates = to_total(np.maximum(weights, 0), 1)
        errors = np.linalg.norm(candidates @ design.T - sample, axis=1)
        answers.append(candidates[np.where(candidates.any(1), errors, np.inf).argmin()])
    return np.array(answers)


METHOD = Method(
    name="cibersort",
    summary="Linear nu-support-vector regression on standardised values",
    citation="Newman et al. 2015, Nat Methods 12:453",
    needs=frozenset({"reference"}),
    prepare=partial(on_signature, fit=fit),
)
