import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sgg_backbone import DataError, Vocabulary
from sgg_backbone.triplets.lists import read_triplet_counts, read_triplets

SAVED_AS = [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
VOCABULARY = Vocabulary.from_names(["man", "horse"], ["on", "next to"])


def saved(folder, text, encoding="utf-8", newline="\n"):
    (folder / "file").write_text(text, encoding=encoding, newline=newline)
    return folder / "file"


@pytest.mark.parametrize("style", SAVED_AS)
@pytest.mark.parametrize(
    "text",
    [
        "subject_idx,object_idx,predicate_idx\n2,1,1\n1,2,2\n2,1,1\n\n",
        "# Subject Idx,predicate_idx,object_idx\n1.000e+00,2.000e+00,2.000e+00\n2,1,1",
        'Subject, Predicate ,object\nMan,"next  to", horse\nhorse,on,man',
        '\nsubject; predicate; object;\n;;;\nman; "next to"; horse;\nhorse;on;man;',
        "\tsubject_idx\tpredicate_idx\tobject_idx\n0\t1.0\t2.0\t2.0\n1\t2,00\t1\t1",
    ],
)
def test_a_list_is_read_by_its_header(tmp_path, text, style):
    triplets = read_triplets(saved(tmp_path, text, *style), VOCABULARY)
    assert triplets.tolist() == [[1, 2, 2], [2, 1, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names a column subject"),
        ("1,2,1\n", "names a column subject"),
        ("subject,predicate,object\n", "lists no triplet"),
        ("subject,predicate,object\nman,on\n", "line 2: the data has no object"),
        ("subject_idx,predicate_idx,object_idx\n0,1,1\n", "count from 1"),
        ("subject_idx,predicate_idx,object_idx\n1,1.5,1\n", "whole number"),
        ("subject,predicate,object,object\nman,on,man,horse\n", "object_idx once"),
        ("subject,predicate,object\nman,on,man,horse\n", "line 2: 4 cells"),
        ('subject,predicate,object,note\nman,on,man,"a\nman,on,horse,b\n', "not CSV text"),
    ],
)
def test_a_bad_list_is_named(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_triplets(saved(tmp_path, text), VOCABULARY)


@pytest.mark.parametrize("count", ["1.000", "1,200", "", "-1", "9" * 30])
def test_an_ambiguous_count_is_refused(tmp_path, count):
    with pytest.raises(DataError, match="line 2"):
        read_triplet_counts(
            saved(tmp_path, f"subject,predicate,object,count\nman,on,man,{count}"), VOCABULARY
        )


@settings(max_examples=150)
@given(place=st.integers(0, 70), junk=st.binary(max_size=3) | st.sampled_from([b'"', b";", b"\n"]))
def test_stray_bytes_give_the_same_triplets_or_name_the_file(tmp_path_factory, place, junk):
    content = b"subject,predicate,object\nman,next to,horse\nhorse,on,man\n"
    file = tmp_path_factory.getbasetemp() / "list.csv"
    file.write_bytes(content[:place] + junk + content[place:])
    try:
        outcome = read_triplets(file, VOCABULARY).tolist()
    except DataError as error:
        outcome = str(error)
    assert outcome == [[1, 2, 2], [2, 1, 1]] or "list.csv" in outcome
