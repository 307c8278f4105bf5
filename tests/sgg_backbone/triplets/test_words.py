import sys

import pytest
import torch

from sgg_backbone import DataError, Vocabulary
from sgg_backbone.triplets.lists import read_triplets
from sgg_backbone.triplets.words import TextEncoder, glove_vectors

GLOVE = "4 2\nnext 1 2\nto name@domain.com 9 9\nto 3 6\nMan 0 1 \nman 7 7\n\n"
SAVED_AS = [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
VOCABULARY = Vocabulary.from_names(["man", "horse"], ["on", "next to"])


def saved(folder, text, encoding="utf-8", newline="\n"):
    (folder / "file").write_text(text, encoding=encoding, newline=newline)
    return folder / "file"


@pytest.mark.parametrize("style", SAVED_AS)
def test_a_name_is_the_mean_of_its_words(tmp_path, style):
    vectors, unknown = glove_vectors(saved(tmp_path, GLOVE, *style), ["Next_to", "man", "yeti"])
    assert vectors.tolist() == [[2, 4], [0, 1], [1, 2.5]]
    assert unknown == ["yeti"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "none of the names"), ("on 1 2\nman 1", "line 2.*cut off"), ("man nan 1", "not finite")],
)
def test_a_bad_glove_file_is_named(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        glove_vectors(saved(tmp_path, text), ["on", "man"])


@pytest.mark.parametrize(("kind", "width"), [("bert", 8), ("clip", 6)])
def test_a_text_has_one_vector_whatever_its_batch(tmp_path, kind, width):
    pytest.importorskip("transformers")
    from tests.sgg_backbone.triplets.text_models import save_text_model

    encoder = TextEncoder(save_text_model(tmp_path, ["man", "on", "horse"], kind))
    together = encoder(["man", "man on horse"])
    assert together.shape == (2, width)
    torch.testing.assert_close(together[:1], encoder(["man"]))
    assert not torch.allclose(*together, atol=1e-3)


def test_a_folder_with_no_model_is_named(tmp_path):
    pytest.importorskip("transformers")
    with pytest.raises(DataError, match="could not be loaded"):
        TextEncoder(tmp_path)


def test_the_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(OSError, match=r"\[vision\]"):
        TextEncoder(tmp_path)


@pytest.mark.parametrize("style", SAVED_AS)
@pytest.mark.parametrize(
    "text",
    [
        "subject_idx,object_idx,predicate_idx\n2,1,1\n1,2,2\n2,1,1\n\n",
        'Subject, Predicate ,object\nMan,"next  to", horse\nhorse,on,man',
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
    ],
)
def test_a_bad_list_is_named(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_triplets(saved(tmp_path, text), VOCABULARY)
