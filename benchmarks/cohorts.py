"""Made-up bulk cohorts of any size, mixed from the real blood reference, for the batch and service benchmarks."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import pandas as pd

GENES = 20_000
READS = 2e7


def blood_samples(data: Path, store: Path, count: int) -> pd.DataFrame:
    """Keeps the four-study reference in `store` as `blood`, and returns samples by genes, as counts."""
    from cellfrac.api.reference import build_reference

    folder = data / "benchmark" / "blood_finotello"
    case = json.loads((folder / "case.json").read_text())
    studies = [folder / path for path in case["reference"]]
    reference = build_reference(studies, label_key=case["label_key"], name="blood", store=store)
    profiles = np.nan_to_num(reference.mean_profiles())
    kept = np.sort(np.argsort(-profiles.sum(axis=1))[:GENES])
    rng = np.random.default_rng(0)
    rates = rng.dirichlet(np.full(profiles.shape[1], 2.0), count) @ profiles[kept].T * rng.lognormal(0, 0.5, GENES)
    counts = rng.poisson(rates * (READS / rates.sum(axis=1, keepdims=True))).astype(np.float32)
    return pd.DataFrame(counts, [f"sample{row}" for row in range(count)], reference.genes[kept].rename("gene"))
