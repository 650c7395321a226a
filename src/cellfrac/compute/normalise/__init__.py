"""Normalisations of tables of samples by genes.

Each function learns from a table and returns a `Step`, which pickles and treats every row on its own.
"""

from collections.abc import Callable

import numpy as np

Step = Callable[[np.ndarray], np.ndarray]
