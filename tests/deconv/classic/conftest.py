from dataclasses import replace

import numpy as np
import pytest

from cellfrac.deconv import registry, runner
from cellfrac.deconv.contract import Problem
from cellfrac.deconv.reference_build import build_reference
from tests import synthetic


class World:
    """Four types whose cells hold different amounts of RNA, from donors with different shares of them."""

    def __init__(self):
        self.profiles, self.sizes = synthetic.profiles(), np.array([2000.0, 2000, 4000, 8000])
        study = synthetic.study(self.profiles, depth=self.sizes)
        donors = np.random.default_rng(0).integers(3, size=len(study))
        self.study = replace(study, obs=study.obs.assign(donor=[f"donor{each}" for each in donors]))
        self.cells = np.random.default_rng(1).dirichlet(np.ones(4), 16)
        self.rna = self.cells * self.sizes / (self.cells @ self.sizes)[:, None]
        self.mixtures = synthetic.mixtures(self.profiles, shares=self.rna)[0]
        self.problem = Problem(self.mixtures, build_reference([self.study]))

    def table(self, profiles):
        """A reference from a table of genes by types."""
        values, obs = profiles.to_numpy(np.float32).T, profiles.T[[]]
        return build_reference([replace(self.mixtures, name="table", source=values, obs=obs, genes=profiles.index)])

    def solve(self, method, **changes):
        return runner.solve(registry.get_method(method), replace(self.problem, **changes))


@pytest.fixture(scope="session")
def world():
    return World()
