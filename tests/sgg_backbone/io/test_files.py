import errno

import pytest

from sgg_backbone import DataError
from sgg_backbone.io.files import atomic_write, read_json, safe_name, staged_folder


def test_a_repeated_key_must_repeat_its_value(tmp_path):
    (tmp_path / "a.json").write_text('{"a.jpg": [1], "a.jpg": [1]}')
    assert read_json(tmp_path / "a.json") == {"a.jpg": [1]}
    (tmp_path / "a.json").write_text('{"a.jpg": [1], "a.jpg": [2]}')
    with pytest.raises(DataError, match=r"'a\.jpg' has two different values"):
        read_json(tmp_path / "a.json")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def write(text, fail):
        with atomic_write(tmp_path / "new" / "a.json") as temporary:
            temporary.write_text(text)
            if fail:
                raise KeyboardInterrupt

    write("[1]", fail=False)
    with pytest.raises(KeyboardInterrupt):
        write("[2", fail=True)
    assert [read_json(path) for path in (tmp_path / "new").iterdir()] == [[1]]


@pytest.mark.parametrize("content", [None, b"", b"[" * 100_000, b"\x80", b"1" * 5000], ids=range(5))
def test_unreadable_json_names_the_file(tmp_path, content):
    if content is not None:
        (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(DataError, match=r"a\.json"):
        read_json(tmp_path / "a.json")


@pytest.mark.parametrize("whole", [atomic_write, lambda p: staged_folder(p, "job", resume=False)])
def test_a_full_disk_names_the_target_and_the_way_on(tmp_path, whole):
    with pytest.raises(OSError, match=r"result could not.*Make room"), whole(tmp_path / "result"):
        raise OSError(errno.ENOSPC, "no room")
    assert not list(tmp_path.glob("*partial*"))


def test_the_working_folder_is_never_swapped_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DataError, match="new folder in it"), staged_folder(".", "a", resume=False):
        pass


def test_safe_names_keep_other_scripts():
    names = ["कुत्ता.jpg", "สุนัข.jpg", "cafe\u0301.jpg ."]
    assert [safe_name(name, set()) for name in names] == [*names[:2], "café.jpg"]
