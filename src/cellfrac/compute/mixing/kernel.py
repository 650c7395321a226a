"""Sums of many cells at the cost of a few.

Each pool of cells is shuffled, and its running sum is kept at every STRIDE-th cell. Any window of the shuffled order
is a draw without replacement, and its sum is the difference of two kept rows, corrected by the cells at its ends.
`cells` is a CSR triple (pointers, genes, values); pool p holds the cells order[bounds[p]:bounds[p + 1]].
"""

from __future__ import annotations

import numba
import numpy as np

STRIDE = 32
Cells = tuple[np.ndarray, np.ndarray, np.ndarray]
Shuffled = tuple[Cells, np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # cells, order, bounds, first rows, table
Windows = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # row of the output, pool, start, length

_kernel = numba.njit(nogil=True, cache=True)


def table_bounds(bounds: np.ndarray) -> np.ndarray:
    """Each pool's first row in the table. A pool has a row of zeros, a row a stride, and its total last."""
    return np.concatenate([[0], np.cumsum(-(-np.diff(bounds) // STRIDE) + 1)])


@_kernel
def keep_genes(
    block: Cells, columns: np.ndarray, factors: np.ndarray, normalise: bool, kept: Cells, totals: np.ndarray
) -> None:
    """Append `block` to `kept`, whose first pointer is set, with each gene scaled and moved to its column (or dropped).

    `totals` gets each cell's sum over all its genes, which is 1 after normalising.
    """
    pointers, genes, values = block
    kept_pointers, kept_genes, kept_values = kept
    end = kept_pointers[0]
    for cell in range(len(totals)):
        total = 0.0
        start = end
        for entry in range(pointers[cell], pointers[cell + 1]):
            gene = np.uint32(genes[entry])
            value = values[entry] * factors[gene]
            total += value
            kept_genes[end] = columns[gene]
            kept_values[end] = value
            end += columns[gene] >= 0
        if normalise and total > 0:
            for entry in range(start, end):
                kept_values[entry] *= np.float32(1 / total)
            total = 1.0
        kept_pointers[cell + 1] = end
        totals[cell] = total


@_kernel
def _add_cells(cells: Cells, chosen: np.ndarray, weight: np.float32, out: np.ndarray) -> None:
    pointers, genes, values = cells
    for cell in chosen:
        cell_genes, cell_values = (
            genes[pointers[cell] : pointers[cell + 1]],
            values[pointers[cell] : pointers[cell + 1]],
        )
        for entry in range(len(cell_genes)):
            out[cell_genes[entry]] += weight * cell_values[entry]


@_kernel
def fill_table(cells: Cells, order: np.ndarray, bounds: np.ndarray, first_rows: np.ndarray, table: np.ndarray) -> None:
    for pool in range(len(bounds) - 1):
        row = first_rows[pool]
        for gene in range(table.shape[1]):
            table[row, gene] = 0
        for start in range(bounds[pool], bounds[pool + 1], STRIDE):
            row += 1
            before, now = table[row - 1], table[row]
            for gene in range(len(now)):
                now[gene] = before[gene]
            _add_cells(cells, order[start : min(start + STRIDE, bounds[pool + 1])], np.float32(1), now)


@_kernel
def _add_stretch(
    cells: Cells, order: np.ndarray, table: np.ndarray, start: int, stop: int, weight: np.float32, out: np.ndarray
) -> None:
    if stop - start <= STRIDE // 2:
        _add_cells(cells, order[start:stop], weight, out)
        return
    first = -(-start // STRIDE)
    last = len(table) - 1 if stop == len(order) else (stop + STRIDE // 2) // STRIDE
    low, high = table[first], table[last]
    if first == 0:
        for gene in range(len(out)):
            out[gene] += weight * high[gene]
    else:
        for gene in range(len(out)):
            out[gene] += weight * (high[gene] - low[gene])
    _add_cells(cells, order[start : first * STRIDE], weight, out)
    _add_cells(cells, order[last * STRIDE : stop], weight, out)
    _add_cells(cells, order[stop : last * STRIDE], -weight, out)


@_kernel
def _add_window(shuffled: Shuffled, pool: int, start: int, length: int, out: np.ndarray) -> None:
    """A window that passes its pool's end goes round again."""
    cells, order, bounds, first_rows, table = shuffled
    own_order, own_table = order[bounds[pool] : bounds[pool + 1]], table[first_rows[pool] : first_rows[pool + 1]]
    size = len(own_order)
    laps, stop = length // size, start + length % size
    for begin, end, weight in ((0, size, laps), (start, min(stop, size), 1), (0, stop - size, 1)):
        if weight > 0 and end > begin:
            _add_stretch(cells, own_order, own_table, begin, end, np.float32(weight), out)


@_kernel
def add_windows(shuffled: Shuffled, windows: Windows, out: np.ndarray) -> None:
    rows, pools, starts, lengths = windows
    for window in range(len(rows)):
        _add_window(shuffled, pools[window], starts[window], lengths[window], out[rows[window]])


@_kernel
def blend_windows(
    shuffled: Shuffled,
    windows: Windows,
    weights: np.ndarray,
    filling: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    noise: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """Add (weight * window + share * its label's profile where its study has gaps) * a stretch of noise factors."""
    rows, pools, starts, lengths = windows
    (shares, profiles, labels, gaps, studies), (bank, offsets) = filling, noise
    part = np.zeros(out.shape[1], dtype=np.float32)
    for window in range(len(rows)):
        _add_window(shuffled, pools[window], starts[window], lengths[window], part)
        target, profile, gap = out[rows[window]], profiles[labels[window]], gaps[studies[window]]
        weight, share, factors = weights[window], shares[window], bank[offsets[window] :]
        for gene in range(len(part)):
            target[gene] += (weight * part[gene] + share * profile[gene] * gap[gene]) * factors[gene]
            part[gene] = 0


@_kernel
def mark_studies(
    studies: np.ndarray,
    bounds: np.ndarray,
    windows: Windows,
    out: np.ndarray,
) -> None:
    """Set out[row, study] for each cell in each window. `studies` is in shuffled order."""
    rows, pools, starts, lengths = windows
    for window in range(len(rows)):
        own = studies[bounds[pools[window]] : bounds[pools[window] + 1]]
        for place in range(starts[window], starts[window] + min(lengths[window], len(own))):
            out[rows[window], own[place if place < len(own) else place - len(own)]] = True
