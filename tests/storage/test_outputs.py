from pathlib import Path

import pytest

from cellfrac.errors import InputError
from cellfrac.storage.outputs import TABLE_SUFFIXES, check_output_file


@pytest.mark.parametrize("path", ["a.h5ad", "a", "s3://bucket/a.tsv", Path("s3://bucket/a.tsv"), "folder.tsv"])
def test_what_is_not_a_local_table_is_refused(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("folder.tsv").mkdir()
    with pytest.raises(InputError, match=r"local file that ends in \.tsv or \.csv"):
        check_output_file(path, TABLE_SUFFIXES)
    for fine in (None, "new/A.CSV", tmp_path / "a.tsv"):
        check_output_file(fine, TABLE_SUFFIXES)
