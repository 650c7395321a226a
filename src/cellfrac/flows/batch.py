"""Batch deconvolution."""

from __future__ import annotations

from typing import Any

from cellfrac.api.batch import batch
from cellfrac.deconv.result import Result
from cellfrac.flows.steps import job_flow, step


@job_flow("batch")
def batch_flow(mixtures: list[str], output: str, options: dict[str, Any] | None = None) -> Result:
    """Deconvolve a cohort in chunks on Dask. `options` are those of `cellfrac.batch`."""
    return step(batch)(mixtures, output=output, **options or {})
