import json
import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sgg_backbone import DataError
from sgg_backbone.io import json_members as module
from sgg_backbone.io.files import read_json
from sgg_backbone.io.json_members import json_members

VALUES = st.recursive(
    st.none() | st.integers(-999, 999) | st.sampled_from([0.25, 1e-07]) | st.text(max_size=20),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=8,
)


def outcome(read):
    try:
        return read()
    except DataError:
        return "refused"


def whole(file):
    content = read_json(file)
    if isinstance(content, list | dict):
        return list(content.items() if isinstance(content, dict) else enumerate(content))
    return "refused"


@settings(max_examples=200)
@given(
    content=st.lists(VALUES, max_size=6) | st.dictionaries(st.text(max_size=2), VALUES, max_size=6),
    indent=st.sampled_from([None, 12]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    place=st.integers(0, 80),
    junk=st.sampled_from(["", "", ",", "]", "}", '"', " ", ":"]),
)
def test_it_reads_and_refuses_what_a_whole_parse_does(
    tmp_path_factory, content, indent, encoding, place, junk
):
    text = json.dumps(content, indent=indent, ensure_ascii=False)
    file = tmp_path_factory.getbasetemp() / "members.json"
    file.write_text(text[:place] + junk + text[place:], encoding)
    with patch.object(module, "WINDOW", 8):
        assert outcome(lambda: list(json_members(file))) == outcome(lambda: whole(file))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[\n" + "1,\n" * 50 + '{"a": ', r"cut off: Expecting value: line 52 \(char 158\)"),
        ('{"a": 1, "b": 2, "a": 1, "b": 3}', "the key 'b' has two different values"),
        ('{"a": 1,}', "a key in double quotes"),
        ("[1] [2]", "Extra data"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(module, "WINDOW", 8)
    (file := tmp_path / "a.json").write_text(text)
    with pytest.raises(DataError, match=message):
        list(json_members(file))


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "WINDOW", 2**12)
    (file := tmp_path / "a.json").write_text(json.dumps([{"name": "x" * 1000}] * 2000))
    tracemalloc.start()
    try:
        assert sum(1 for _ in json_members(file)) == 2000
        assert tracemalloc.get_traced_memory()[1] < file.stat().st_size / 4
    finally:
        tracemalloc.stop()
