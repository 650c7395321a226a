"""`cellfrac batch` on samples of 20,000 genes, from a file to results, start-up included and Prefect's start aside.

The target is 30 s and 2 GB for 20,000 samples, and at most ten times as long, in the same memory, for
`--samples 200000`. Each form's file takes up to 60 KB a sample in the temporary folder, one file at a time.
"""

from __future__ import annotations

import multiprocessing
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from cohorts import blood_samples
from measure import command, parser

DISTINCT_SAMPLES = 2000
FORMS = ("zarr", "parquet", "parquet-columns", "files")
MOST_FILES = 1000


def write_cohort(form: str, count: int, data: Path, store: Path, path: Path) -> None:
    """The same 2,000 samples over and over, which costs the solver no less."""
    import anndata
    import pyarrow as pa
    import pyarrow.parquet as pq
    import zarr

    pool = blood_samples(data, store, DISTINCT_SAMPLES)
    names = [f"sample{row}" for row in range(count)]
    spans = [(start, min(len(pool), count - start)) for start in range(0, count, len(pool))]
    if form == "zarr":
        anndata.AnnData(obs=pd.DataFrame(index=names), var=pd.DataFrame(index=pool.columns)).write_zarr(path)
        group = zarr.open_group(path, use_consolidated=False)
        matrix = group.create_array("X", shape=(count, pool.shape[1]), chunks=(500, pool.shape[1]), dtype="float32")
        matrix.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        for start, size in spans:
            matrix[start : start + size] = pool.to_numpy()[:size]
        zarr.consolidate_metadata(path)
    elif form == "parquet":
        # Row groups of 10,000 samples, the most that a writer holds in a gigabyte.
        block = pa.concat_tables([pa.Table.from_pandas(pool, preserve_index=False)] * 5)
        with pq.ParquetWriter(path, block.schema.insert(0, pa.field("sample", pa.string())).remove_metadata()) as file:
            for start in range(0, count, len(block)):
                part = names[start : start + len(block)]
                file.write_table(block.slice(0, len(part)).add_column(0, "sample", [part]))
    elif form == "parquet-columns":
        columns = [pa.array(row) for row in np.ascontiguousarray(pool.to_numpy())]
        table = {name: columns[row % len(columns)] for row, name in enumerate(names)}
        pq.write_table(pa.table({"gene": pool.columns.tolist(), **table}), path)
    else:
        path.mkdir()
        for name in names:
            pool.loc[name].astype(int).to_csv(path / f"{name}.tsv", sep="\t")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--samples", type=int, default=20_000)
    arguments.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    arguments.add_argument("--prefect", action="store_true", help="Run the flow, and count its server's start.")
    given = arguments.parse_args()
    for form in given.forms:
        count = min(given.samples, MOST_FILES) if form == "files" else given.samples
        with tempfile.TemporaryDirectory() as scratch:
            store, cohort, output = (Path(scratch) / name for name in ("store", "cohort", "out.zarr"))
            # In another process, or the command would start with this one's peak memory.
            writer = multiprocessing.Process(target=write_cohort, args=(form, count, given.data, store, cohort))
            writer.start()
            writer.join()
            words = ["batch", cohort, "-r", "blood", "--store", store, "-o", output]
            cost = command(*words, *["--no-prefect"] * (not given.prefect))
            print(f"{count:,} samples from {form}: {cost}; {count / cost.cpu:,.0f} a CPU second", flush=True)


if __name__ == "__main__":
    main()
