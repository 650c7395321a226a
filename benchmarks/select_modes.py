"""Select in its three feature modes, and as the paper words it, with a model that left out the simulated cases."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from cases import Case, all_cases
from left_out import left_out_model, model_parser
from measure import timed
from sklearn.svm import NuSVR

import cellfrac
from cellfrac.api.deconvolve import pose
from cellfrac.compute import transfer
from cellfrac.deconv import runner
from cellfrac.deconv.contract import Problem
from cellfrac.deconv.default.basis import basis_of
from cellfrac.deconv.methods import select


def paper_form(problem: Problem) -> pd.DataFrame:
    """NMF of the pure profiles, ComBat between those and the mixtures, and 48 regressions of each mixture on them."""
    import anndata
    import scanpy

    basis, rng = basis_of(problem), np.random.default_rng(0)
    features, types = select.choose_features(problem, basis)[0], len(basis.terms)
    pure = features(basis.levels[features.genes].T)
    parts = [transfer.fit_parts(block, types, 0) for block in pure]
    mixed = features(select.read(problem.mixtures.rows(), basis, features.genes))
    stacked = np.vstack([select.components_of(blocks, parts) for blocks in (pure, mixed)])
    batches = pd.DataFrame({"batch": pd.Categorical(np.arange(len(stacked)) < types)}).rename(index=str)
    aligned = scanpy.pp.combat(anndata.AnnData(stacked[:, stacked.std(0) > 0], batches), inplace=False)
    aligned /= aligned.std()
    bags = rng.integers(aligned.shape[1], size=(select.BAGS, aligned.shape[1]))
    signature = aligned[:types].T
    amounts = [
        np.mean([NuSVR(kernel="linear").fit(signature[bag], sample[bag]).coef_[0] for bag in bags], axis=0)
        for sample in aligned[types:]
    ]
    return pd.DataFrame(np.maximum(amounts, 0) / basis.sizes, problem.mixtures.obs.index, list(basis.terms))


def scores_of(case: Case, model: str) -> pd.DataFrame:
    choices = {key: case.facts[key] for key in ("units", "rna_per_cell")}
    method, problem = pose(case.mixtures, reference=case.reference, method="select", model=model, **choices)
    with timed(f"{case.name}, both"):
        estimates = {"both": runner.solve(method, problem)}
    estimates |= {mode: runner.solve(method, replace(problem, features=mode)) for mode in select.MODES[1:]}
    estimates["as in the paper"] = paper_form(problem)
    truth = case.folder / "truth.tsv"
    rows = {name: cellfrac.evaluate(estimate, truth).loc["estimate"] for name, estimate in estimates.items()}
    return pd.DataFrame(rows).loc[["rmse", "type_ccc"]].T


if __name__ == "__main__":
    options = model_parser(__doc__).parse_args()
    cases = all_cases(options.data)
    with left_out_model(options) as folder:
        table = {name: scores_of(cases[name], folder) for name in ("mix_pbmc3k", "mix_zheng")}
        real = [scores_of(case, folder) for name, case in cases.items() if name.startswith("blood_")]
    print(pd.concat(table | {"real blood": sum(real) / len(real)}, axis=1).round(3).to_string())
