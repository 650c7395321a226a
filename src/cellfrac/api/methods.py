"""What `deconvolve` can be asked to use."""

from __future__ import annotations

import pandas as pd

from cellfrac.deconv import registry
from cellfrac.deconv.classic.scaling import NORMALISATIONS, TRANSFORMS
from cellfrac.deconv.contract import Method

# The strongest need of the reference comes first.
_REFERENCE_NEEDS = {"donors": "cells of 2 or more donors", "cells": "cells", "reference": "cells or profiles"}


def _needs(method: Method) -> str:
    words = [text for need, text in _REFERENCE_NEEDS.items() if need in method.needs][:1]
    return ", ".join(words + [f"a {need}" for need in ("model", "cohort") if need in method.needs])


def list_methods() -> pd.DataFrame:
    """The values of `method`: what each needs, what it does, and its source.

    A method that needs a cohort learns from the samples together, so each answer depends on the others.
    """
    rows = [(each.name, _needs(each), each.summary, each.citation) for each in registry.all_methods()]
    return pd.DataFrame(rows, columns=["method", "needs", "summary", "citation"]).set_index("method")


def list_scalings() -> pd.DataFrame:
    """The values of `normalise` and of `transform`, and what each does."""
    options = {"normalise": NORMALISATIONS, "transform": TRANSFORMS}
    rows = [(option, name, each.summary) for option, known in options.items() for name, each in known.items()]
    return pd.DataFrame(rows, columns=["option", "name", "summary"])
