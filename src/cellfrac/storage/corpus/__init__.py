"""The cell store: one immutable TileDB array for each study, and a catalog that says which are there."""

from cellfrac.storage.corpus.catalog import Record
from cellfrac.storage.corpus.corpus import Corpus
from cellfrac.storage.corpus.query import Query

__all__ = ["Corpus", "Query", "Record"]
