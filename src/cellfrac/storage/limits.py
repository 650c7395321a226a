"""The most that cellfrac reads. Sizes are after decompression."""

from cellfrac.errors import LimitError

LIMITS = {
    "rows": 50_000_000,
    "genes or transcripts": 2_000_000,
    "rows in a text table": 2_000_000,
    "columns in a text table": 1_000_000,
    "bytes in a line": 64 * 2**20,
    "bytes of text": 64 * 2**30,
    "bytes of a file that is read whole": 2**30,
    "values held in memory": 2_000_000_000,
    "times its compressed size": 300,
    "one-sample files": 100_000,
}
EXPANSION_CHECKED_FROM = 2**26


def check(amount: int, what: str, place: object) -> None:
    if amount > LIMITS[what]:
        raise LimitError(
            f"{place} is past the limit of {LIMITS[what]:,} {what}. Split it; or, for a large matrix, save it as "
            "h5ad, Zarr or Parquet, which are read in blocks."
        )


def check_expansion(unpacked: int, stored: int, place: object) -> None:
    """Stop early on text that only repeats itself. Even tables of single cells, mostly zeros, shrink far less."""
    if unpacked > EXPANSION_CHECKED_FROM:
        check(unpacked // max(1, stored), "times its compressed size", place)
