"""From a kernel's coefficients to fractions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cellfrac.deconv.classic.inputs import Inputs, Reader, align
from cellfrac.deconv.classic.markers import against_the_nearest, ownership, signature_genes
from cellfrac.deconv.classic.scaling import Values
from cellfrac.deconv.contract import Estimate, Problem, Solver
from cellfrac.deconv.rna_content import chosen_sizes
from cellfrac.errors import InputError
from cellfrac.storage.dataset import Matrix

KERNEL_VALUES = 2_000_000

Kernel = Callable[[np.ndarray], np.ndarray]  # samples by genes -> samples by types


def shares(amounts: np.ndarray) -> np.ndarray:
    """Rows clipped at zero and scaled to sum to 1; NaN where nothing is left."""
    amounts = np.maximum(amounts, 0)
    totals = amounts.sum(1, keepdims=True)
    return amounts / np.where(totals > 0, totals, np.nan)


@dataclass(frozen=True)
class _Answer:
    read: Reader
    kernel: Kernel
    to_cells: np.ndarray
    to_rna: np.ndarray | None
    unknown: bool

    def __call__(self, block: Matrix) -> Estimate:
        samples, types = block.shape[0], len(self.to_cells)
        amounts, expressed = np.zeros((samples, types + self.unknown)), np.zeros(samples, dtype=bool)
        step = max(1, KERNEL_VALUES // max(len(self.read.columns), 4 * types**2))
        for start in range(0, samples, step):
            values = self.read(block[start : start + step])
            rows = np.flatnonzero(values.any(1))
            if rows.size:
                amounts[start + rows], expressed[start + rows] = self.kernel(values[rows]), True
        fractions = shares(amounts[:, :types] * self.to_cells)
        failures = np.where(expressed, "the method gave no type a positive share", "no signal in the method's genes")
        return Estimate(
            fractions=fractions,
            rna_fractions=None if self.to_rna is None else shares(amounts[:, :types] * self.to_rna),
            unknown=shares(amounts)[:, types] if self.unknown else None,
            reasons=np.where(np.isnan(fractions).any(1), failures, "").astype(object),
        )


def _holds_all_rna(inputs: Inputs) -> bool:
    """A signature's totals are those of its markers. Only equal totals show that its profiles are whole."""
    return not inputs.is_signature or bool(np.ptp(inputs.sizes) <= 0.01 * inputs.sizes.mean())


def _cell_factors(inputs: Inputs, rna: np.ndarray, default: str | None) -> np.ndarray | None:
    """What turns coefficients into cells; None where they stay as the method gave them, uncorrected."""
    choice = inputs.problem.rna_per_cell
    by_reference = isinstance(choice, str) and choice == "reference"
    if inputs.per_cell and (by_reference or choice is None):
        return np.ones(len(rna))
    if not inputs.linear and choice is not None:
        raise InputError(
            "--rna-per-cell turns shares of RNA into shares of cells, but with this method, normalisation and "
            "transform the estimate is no share of RNA. Leave the option out."
        )
    if inputs.linear and not _holds_all_rna(inputs):
        if choice is not None and not by_reference:
            raise InputError(
                "--rna-per-cell needs each type's total RNA, and a signature holds only some genes. "
                "Give labelled cells or whole profiles, or leave the option out."
            )
        return rna / inputs.sizes
    choice = default if choice is None else choice
    return (
        None
        if choice is None or not inputs.linear
        else rna / chosen_sizes(inputs.reference.terms, inputs.sizes, choice)
    )


def solver(
    inputs: Inputs,
    kernel: Kernel,
    *,
    rna: np.ndarray | None = None,
    rna_per_cell: str | None = None,
    unknown: bool = False,
) -> Solver:
    """`kernel` gives coefficients of `inputs.profiles`, or of profiles whose totals are `rna`.

    `rna_per_cell` is the method's own default. With `unknown`, the kernel's last column is what no type explains.
    """
    rna, notes = inputs.rna if rna is None else rna, inputs.notes
    to_cells = _cell_factors(inputs, rna, rna_per_cell)
    if to_cells is None:
        to_cells = np.ones(len(rna))
        notes += (
            "The shares are not corrected for RNA per cell" + ("; --rna-per-cell does that." if inputs.linear else "."),
        )
    if inputs.problem.device == "gpu":
        notes += ("The classic methods solve on the CPU.",)
    answer = _Answer(inputs.read, kernel, to_cells, rna if inputs.linear and _holds_all_rna(inputs) else None, unknown)
    return Solver(inputs.reference.terms, answer, notes, {"genes": len(inputs.genes)})


def on_signature(problem: Problem, fit: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Solver:
    """For a regression `fit(signature, samples)` on the markers of every type."""
    inputs = align(problem)
    inputs = inputs.scaled("signed").take(signature_genes(inputs))
    return solver(inputs, partial(fit, inputs.profiles))


def on_markers(problem: Problem, takes: Values) -> tuple[Inputs, np.ndarray]:
    """Inputs per million, cut to the markers, and the markers' `ownership`."""
    inputs = align(problem)
    markers = against_the_nearest(inputs)
    return inputs.scaled(takes).per_million().take(np.concatenate(markers)), ownership(markers)
