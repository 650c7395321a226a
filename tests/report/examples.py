"""Made-up answers to draw."""

import numpy as np
import pandas as pd

from cellfrac.deconv.annotation import Annotation
from cellfrac.deconv.explanation import Explanation
from cellfrac.deconv.result import Result

BLOOD = ["CD4 T", "CD8 T", "B", "NK", "Monocyte", "DC"]
HOSTILE = ["<script>alert(1)</script>", r"$\frac{a$", "=1+1", "_hidden", "x\x01y\nz", "long " * 60, '"><img src=x>']


def result(samples=10, types=BLOOD, names=None, coordinates=None, **provenance):
    """The first sample fits poorly and the second failed."""
    shares = np.random.default_rng(0).dirichlet([*(8 / np.arange(1, len(types) + 1)), 0.3], samples)
    shares[1] = np.nan
    index = pd.Index(names or [f"s{row}" for row in range(samples)], name="sample")
    fractions = pd.DataFrame(shares, index, [*types, "unknown"])
    verdicts = pd.DataFrame({"status": "ok", "reason": "", "correlation": 0.9}, index)
    verdicts.iloc[:2, :2] = [["poor_fit", "41% is unexplained"], ["failed", "no counts"]]
    provenance |= {
        "method": "dwls",
        "citation": "Tsoucas et al. 2019",
        "mixtures": {"name": "cohort", "kind": "bulk", "units": "counts", "species": "human", "genes": 1234},
        "reference": {"studies": ["atlas"], "types": list(types), "cells": 5678},
    }
    known = fractions[list(types)]
    return Result(fractions, 0.8 * known, 1.2 * known, known, verdicts, coordinates, ("Read as counts.",), provenance)


def annotation(types=BLOOD[:3]):
    rng = np.random.default_rng(0)
    kinds = np.arange(90) % len(types)
    cells = pd.DataFrame({"label": np.array(types, object)[kinds], "confidence": 0.9, "reason": ""})
    cells.loc[0, ["label", "reason"]] = ["unassigned", "too few genes"]
    probabilities = pd.DataFrame(np.eye(len(types))[kinds], columns=types)
    return Annotation(cells, probabilities, rng.normal(size=(90, 2)) + 6 * kinds[:, None])


def explanation(types=BLOOD[:2]):
    """The gene named after a type adds most to it."""
    index = pd.MultiIndex.from_product([list("uvwxy"), types], names=["sample", "cell_type"])
    genes = [*(f"marks {name}" for name in types), "ACTB", "GAPDH"]
    values = np.random.default_rng(0).normal(0, 0.01, (len(index), len(genes)))
    values[np.arange(len(index)), np.arange(len(index)) % len(types)] += 0.3
    outputs = pd.DataFrame({"group": "all", "fraction": 0.3, "baseline": 0.0}, index)
    return Explanation(pd.DataFrame(values, index, genes), outputs)
