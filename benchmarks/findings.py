"""How often `compare` errs, how well `expression` attributes, and what they and the report cost.

python benchmarks/findings.py [--data ../shared]
"""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import parser, timed

from cellfrac.api.compare import compare
from cellfrac.api.deconvolve import deconvolve
from cellfrac.api.expression import expression
from cellfrac.api.reference import load_reference
from cellfrac.api.report import write_report
from cellfrac.deconv.reference import Reference
from cellfrac.deconv.result import Result
from cellfrac.storage.dataset import Dataset
from cellfrac.storage.tables import read_table

SHUFFLES = 300
RAISED_GENES = 120
DESIGNS = {
    "two groups": {"by": "gender"},
    "three groups": {"by": "hba1c_class"},
    "stages": {"by": "hba1c_class", "order": "Normal,IGT,T2D"},
    "a number": {"by": "hba1c"},
    "a number, with covariates": {"by": "hba1c", "covariates": "age,bmi,gender"},
    "three groups, with covariates": {"by": "hba1c_class", "covariates": "age,bmi,gender"},
}


def false_alarms(result: Result, phenotype: pd.DataFrame) -> None:
    rng = np.random.default_rng(0)
    print(f"Under {SHUFFLES} shuffles of the phenotypes: raw p < 0.05; any q < 0.05; intervals that miss 0")
    for name, options in DESIGNS.items():
        runs = [
            compare(result, phenotype.set_axis(rng.permutation(phenotype.index)), **options) for _ in range(SHUFFLES)
        ]
        raw = pd.concat([run.overall["p_value"] for run in runs]).dropna()
        corrected = np.mean([(run.overall["q_value"] < 0.05).any() for run in runs])
        missed = pd.concat([run.contrasts["lower"] * run.contrasts["upper"] for run in runs]).dropna()
        print(f"  {name}: {(raw < 0.05).mean():.1%}; {corrected:.1%}; {(missed > 0).mean():.1%}")


def mixed(rates: np.ndarray, genes: pd.Index, rng: np.random.Generator) -> Dataset:
    obs = pd.DataFrame(index=[f"s{row}" for row in range(len(rates))])
    return Dataset("mixtures", rng.poisson(rates).astype(np.float32), obs, genes, "umi", "bulk")


def attribution(reference: Reference, study: Reference) -> None:
    """Mix one study's profiles, raise genes in one type of half the samples, and split with another study's."""
    types = [name for name in reference.types if name in study.types]
    ours, theirs = (pd.DataFrame(each.mean_profiles(), each.genes, each.types)[types] for each in (reference, study))
    genes = ours.index.intersection(theirs.index)
    ours, theirs = (table.loc[genes].to_numpy(float) / table.loc[genes].sum().to_numpy() for table in (ours, theirs))
    print(f"Genes of all {len(types)} types, raised fourfold in one: found in that type; log2 change there; elsewhere")
    for samples in (12, 40, 200):
        rng = np.random.default_rng(samples)
        raised = rng.choice(np.flatnonzero(theirs.min(1) > 2e-5), RAISED_GENES, replace=False)
        owners, half = rng.integers(len(types), size=RAISED_GENES), samples // 2
        levels = theirs.T[:, None, :] * rng.lognormal(0, 0.2, (len(types), samples, len(genes)))
        true = rng.dirichlet([3] * len(types), samples)
        levels[owners, :half, raised] *= 4
        mixtures = mixed(1e7 * np.einsum("sk,ksg->sg", true, levels), genes, rng)
        split = partial(expression, mixtures, reference=reference, types=types, genes=genes[raised])
        answer = split()
        known = split(fractions=pd.DataFrame(true, mixtures.obs.index, types), rna_per_cell=dict.fromkeys(types, 1))
        shares = answer.rna_fractions[types].to_numpy()
        observed = mixtures.rows()[:, raised] / mixtures.rows().sum(1, keepdims=True)
        profiles = ours[raised].T + 1e-7
        in_proportion = profiles[:, None, :] * observed / (shares @ profiles)
        ways = {"known fractions": known.values, "estimated fractions": answer.values, "in proportion": in_proportion}
        for name, values in ways.items():
            changes = np.log2(np.nanmean(values[:, :half], 1) / np.nanmean(values[:, half:], 1))
            own = np.arange(len(types))[:, None] == owners
            found = (changes.argmax(0) == owners).mean()
            print(f"  {samples} samples, {name}: {found:.0%}; {changes[own].mean():.2f}; {changes[~own].mean():.2f}")


def costs(reference: Reference) -> None:
    rng = np.random.default_rng(0)
    for samples in (100, 20_000):
        fractions = pd.DataFrame(rng.dirichlet([0.5] * 60, samples)).add_prefix("type ").rename(index="s{}".format)
        phenotype = pd.DataFrame(rng.normal(size=(samples, 2)), fractions.index, ["dose", "age"])
        size = f"{samples:,} samples by 60 types"
        with timed(f"compare, {size}"):
            comparison = compare(fractions, phenotype, by="dose", covariates="age")
        with tempfile.TemporaryDirectory() as folder:
            for name, answer in (("report", fractions), ("report of a comparison", comparison)):
                with timed(f"{name}, {size}"):
                    path = write_report(answer, Path(folder) / "report.html")
                print(f"  {path.stat().st_size / 1000:,.0f} kB")
    profiles = np.nan_to_num(reference.mean_profiles())
    for samples in (100, 1000):
        shares = rng.dirichlet([3] * profiles.shape[1], samples)
        mixtures = mixed(1e3 * shares @ profiles.T, reference.genes, rng)
        known = pd.DataFrame(shares, mixtures.obs.index, reference.types)
        size = f"{samples:,} samples by {profiles.shape[1]} types by {len(profiles):,} genes"
        with timed(f"expression, {size}"):
            expression(mixtures, reference=reference, fractions=known)


def main() -> None:
    data = parser(__doc__).parse_args().data / "data"
    islets, blood, other_blood = (
        load_reference(data / f"cells/{name}.h5ad", label_key="broad_type")
        for name in ("pancreas_baron2016", "pbmc_10x4k2017", "pbmc_hao2021")
    )
    cohort = data / "cohorts/fadista2014"
    false_alarms(deconvolve(cohort / "expression.tsv.gz", reference=islets), read_table(cohort / "phenotype.tsv"))
    attribution(blood, other_blood)
    costs(blood)


if __name__ == "__main__":
    main()
