"""The cell store: cells a second through `corpus add`, a study four times the memory cap, and reading by label."""

from __future__ import annotations

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measure import command, parser, run, timed

# The cap is on the heap and other private memory. A child that goes past it fails.
CAPPED = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_DATA, ({0}, {0}))
runpy.run_module("cellfrac", run_name="__main__")
"""


def resample(source: Path, target: Path, *, cells: int = 0, gigabytes: float = 0) -> int:
    """Write real cells, drawn again and again in random order, as an uncompressed h5ad."""
    import anndata
    import h5py
    import numpy as np
    from scipy.sparse import csr_matrix

    data = anndata.read_h5ad(source)
    counts = csr_matrix(data.X, dtype=np.float32)
    cells = cells or int(1.02 * gigabytes * 1e9 / (8 * counts.nnz / data.n_obs))
    rows = np.random.default_rng(0).integers(data.n_obs, size=cells)
    anndata.AnnData(obs=data.obs.iloc[rows].set_axis(np.arange(cells).astype(str)), var=data.var).write_h5ad(target)
    pointers = np.concatenate([[0], np.cumsum(np.diff(counts.indptr)[rows], dtype=np.int64)])
    with h5py.File(target, "a") as file:
        matrix = file.create_group("X")
        matrix.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (cells, data.n_vars)})
        matrix["indptr"] = pointers
        for name, dtype in (("data", np.float32), ("indices", np.int32)):
            part = matrix.create_dataset(name, (pointers[-1],), dtype)
            for start in range(0, cells, 5000):
                values = getattr(counts[rows[start : start + 5000]], name)
                part[pointers[start] : pointers[start] + len(values)] = values
    return cells


def read_by_label(store: Path) -> None:
    from cellfrac.storage.corpus import Corpus, Query
    from cellfrac.storage.store import open_store

    corpus = Corpus(open_store(store))
    with timed() as cost:
        studies = corpus.select()
    held = sum(study.obs.memory_usage(deep=True).sum() + study.source.rows.nbytes for study in studies)
    cells = sum(map(len, studies))
    print(f"select, {cells:,} cells: {held / cells:.0f} bytes a cell; {cost}")
    (study,) = corpus.select(Query(study="large", type="beta"))
    with timed() as cost:
        read = sum(block.shape[0] for _, block in study.blocks(2000))
    print(f"reading one label: {read / cost.wall:,.0f} cells a second; {cost}")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--cap-gb", type=float, default=0.75)
    options = arguments.parse_args()
    source = options.data / "data/cells/pancreas_baron2016.h5ad"
    # Input is made in another process, since a child's peak memory starts from its parent's.
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as maker:
        usual, large, store = (Path(scratch) / name for name in ("usual.h5ad", "large.h5ad", "store"))
        cells = maker.submit(resample, source, usual, cells=50_000).result()
        cost = command("corpus", "add", usual, "--store", store)
        print(f"corpus add, {cells:,} cells: {cells / cost.wall:,.0f} a second, start-up included; {cost}", flush=True)
        cells = maker.submit(resample, source, large, gigabytes=4 * options.cap_gb).result()
        cost = run(
            sys.executable, "-c", CAPPED.format(int(options.cap_gb * 1e9)), "corpus", "add", large, "--store", store
        )
        print(
            f"corpus add, {cells:,} cells, {large.stat().st_size / 1e9:.2f} GB under a cap of {options.cap_gb} GB: "
            f"{cells / cost.wall:,.0f} a second; {cost}"
        )
        print(f"the store takes {sum(path.stat().st_size for path in store.rglob('*')) / 1e9:.2f} GB")
        print(f"corpus verify: {command('corpus', 'verify', '--store', store)}", flush=True)
        read_by_label(store)


if __name__ == "__main__":
    main()
