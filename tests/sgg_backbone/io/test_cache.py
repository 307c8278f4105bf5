import hashlib
import os
import time

import pytest

from sgg_backbone.io import cache
from sgg_backbone.io.cache import content_digest


@pytest.fixture
def photo(tmp_path, monkeypatch):
    monkeypatch.setenv("QPHEAD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_SETTLING_SECONDS", 0.03)
    (tmp_path / "a.jpg").write_bytes(b"first")
    time.sleep(0.04)
    return tmp_path / "a.jpg"


def test_unchanged_files_are_read_once(photo, monkeypatch):
    expected = hashlib.sha256(hashlib.sha256(b"first").digest()).digest()
    assert content_digest([photo]) == expected
    monkeypatch.setattr(cache, "_file_digest", None)
    assert content_digest([photo]) == expected


def test_a_replaced_file_of_the_same_length_and_time_is_noticed(photo):
    first, status = content_digest([photo]), photo.stat()
    photo.write_bytes(b"other")
    os.utime(photo, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert content_digest([photo]) != first


def test_what_is_no_file_counts_as_missing(photo):
    os.mkfifo(pipe := photo.with_name("pipe"))
    odd = [pipe, photo.parent, photo.with_name("\0"), photo.with_name("x" * 300)]
    assert content_digest(odd) == content_digest([photo.with_name("gone")] * 4)
