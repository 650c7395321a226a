"""How fast tables are read, beside pandas, and how large cohorts stream from Zarr and Parquet.

python benchmarks/reading.py [--samples 20000]
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from measure import parser, run, timed

from cellfrac.storage.genes import protein_coding
from cellfrac.storage.read import read_dataset

GENES, TEXT_SAMPLES, DISTINCT = 20_000, 2_000, 500
NAMES = [*protein_coding("human"), *(f"novel{number}" for number in range(GENES))][:GENES]
STREAM = "import sys; from cellfrac.storage.read import read_dataset\nfor _ in read_dataset(sys.argv[1]).blocks(): pass"


def counts() -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.poisson(rng.lognormal(4, 2, GENES) * rng.lognormal(0, 0.3, (DISTINCT, GENES))).astype(np.float32)


def sample_names(count: int) -> list[str]:
    return [f"sample{number}" for number in range(count)]


def by_gene(values: np.ndarray, samples: int) -> pa.Table:
    columns = [pa.array(row) for row in values]
    return pa.table([NAMES, *(columns[at % DISTINCT] for at in range(samples))], ["gene", *sample_names(samples)])


def by_sample(values: np.ndarray, samples: int) -> pa.Table:
    columns = [pa.chunked_array([pa.array(column)] * (samples // DISTINCT)) for column in values.T.copy()]
    return pa.table([sample_names(samples), *columns], ["sample", *NAMES])


def text(folder: Path, values: np.ndarray) -> None:
    tpm = (values / values.sum(1, keepdims=True) * 1e6).astype(float).round(3)
    for label, layout, numbers in (
        ("counts", by_gene, values.astype(np.int64)),
        ("TPM", by_gene, tpm),
        ("counts, transposed", by_sample, values.astype(np.int64)),
    ):
        options = pyarrow.csv.WriteOptions(delimiter="\t", quoting_style="none")
        pyarrow.csv.write_csv(layout(numbers, TEXT_SAMPLES), path := folder / "table.tsv", options)
        with timed(f"{GENES:,} x {TEXT_SAMPLES:,} {label}, cellfrac") as ours:
            read_dataset(path)
        with timed(f"{GENES:,} x {TEXT_SAMPLES:,} {label}, pandas.read_csv") as theirs:
            pd.read_csv(path, sep="\t", index_col=0)
        print(f"  {theirs.wall / ours.wall:.1f} times as fast by wall time, {theirs.cpu / ours.cpu:.1f} by CPU time")


def write_zarr(path: Path, values: np.ndarray, samples: int) -> None:
    import anndata
    import zarr

    anndata.AnnData(obs=pd.DataFrame(index=sample_names(samples)), var=pd.DataFrame(index=NAMES)).write_zarr(path)
    group = zarr.open_group(path, use_consolidated=False)
    array = group.create_array("X", shape=(samples, GENES), chunks=(DISTINCT, GENES), dtype="f4", overwrite=True)
    for start in range(0, samples, DISTINCT):
        array[start : start + DISTINCT] = values
    zarr.consolidate_metadata(path)


def write_large(folder: Path, samples: int) -> None:
    values = counts()
    write_zarr(folder / "samples.zarr", values, samples)
    pq.write_table(by_gene(values, samples), folder / "genes_as_rows.parquet", use_dictionary=False)
    rows = by_sample(values, samples)
    pq.write_table(rows, folder / "samples_as_rows.parquet", row_group_size=20_000, use_dictionary=False)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--samples", type=int, default=20_000, help="to stream; a multiple of 500, or 0 for none")
    arguments.add_argument("--write", type=Path, help="only write the large files, into this folder")
    options = arguments.parse_args()
    if options.write:
        write_large(options.write, options.samples)
        return
    with tempfile.TemporaryDirectory() as scratch:
        # In processes of their own, and first, so that each peak is the reader's alone.
        if options.samples:
            run(sys.executable, __file__, "--write", scratch, "--samples", options.samples)
        for path in sorted(Path(scratch).iterdir()):
            print(
                f"{options.samples:,} x {GENES:,}, {path.name}: {run(sys.executable, '-c', STREAM, path)}", flush=True
            )
        text(Path(scratch), counts())


if __name__ == "__main__":
    main()
