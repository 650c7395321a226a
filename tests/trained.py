"""Models whose weights are worked out, not trained, for tests that need no TensorFlow."""

from dataclasses import asdict, replace

import numpy as np

from cellfrac.model import registry
from cellfrac.model.presets import PRESETS
from cellfrac.model.scaling import fit_scaling
from cellfrac.model.trained import Model
from cellfrac.storage.store import open_store


def register(truth, store, name="m", *, terms=None, totals=None, blur=0.0, studies=(), tissues=None):
    """A linear read-out of log shares. `blur` pulls its answers to equal shares."""
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.full(truth.shape[1], 1.5), 3000)
    expression = rng.poisson(shares @ truth.to_numpy().T * 1e5).astype(np.float32)
    scaling = fit_scaling("relative", truth.to_numpy().max(1), expression)
    inputs = np.c_[scaling(expression, np.ones((1, len(truth)), np.float32)), np.ones(len(shares))]
    weights = np.linalg.solve(inputs.T @ inputs + 10 * np.eye(inputs.shape[1]), inputs.T @ np.log(shares)) * (1 - blur)
    # The offset keeps the hidden layer where ELU is the identity.
    layers = [(weights[:-1], weights[-1] + 30), (np.eye(truth.shape[1]), np.zeros(truth.shape[1]))]
    card = {
        "name": name,
        "species": "human",
        "preset": asdict(replace(PRESETS["tiny"], layers=(truth.shape[1],))),
        "types": {kind: {"term": (terms or {}).get(kind), "cells": 100, "origin": "primary"} for kind in truth.columns},
        "studies": {study: {} for study in studies},
        "tissues": tissues or {"made-up": {"known": True, "types": list(truth.columns)}},
        "scores": [],
        "genes": len(truth),
    }
    totals = np.ones(truth.shape[1]) if totals is None else np.array(totals, dtype=float)
    model = Model(card, truth.index, layers, scaling, totals, truth.index, truth.to_numpy().T)
    return registry.register(model, open_store(store))
