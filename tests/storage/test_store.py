import pytest

from cellfrac.errors import InputError
from cellfrac.storage.atomic import atomic_path
from cellfrac.storage.store import open_store


@pytest.mark.parametrize("on_s3", [False, True])
def test_only_the_first_creator_of_a_key_wins(request, tmp_path, on_s3):
    store = open_store(f"{request.getfixturevalue('s3_url')}/below" if on_s3 else tmp_path)
    assert [store.create_bytes("a/key", content) for content in (b"first", b"second")] == [True, False]
    assert (store.read_bytes("a/key"), store.names("a")) == (b"first", ["key"])


def test_a_missing_bucket_is_named(s3_url):
    with pytest.raises(InputError, match="Cannot open the store s3://absent"):
        open_store("s3://absent/store")


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def interrupted():
        with atomic_path(tmp_path / "out") as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    (tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]
