import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sgg_backbone import DataError
from sgg_backbone.features.words import TextEncoder, glove_vectors

GLOVE = "4 2\nnext 1 2\nto name@domain.com 9 9\nto 3 6\nMan 0 1 \nman 7 7\n\n"
SAVED_AS = [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]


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


def test_a_header_is_no_word_and_accents_may_be_apart(tmp_path):
    file = saved(tmp_path, "2 2\n2 5 6\nCafe\u0301 1 2\n")
    assert glove_vectors(file, ["2", "café"]).vectors.tolist() == [[5, 6], [1, 2]]


@settings(max_examples=100)
@given(place=st.integers(0, len(GLOVE)), junk=st.binary(max_size=4) | st.just(b"e99"))
def test_stray_bytes_give_finite_vectors_or_name_the_file(tmp_path_factory, place, junk):
    file = tmp_path_factory.getbasetemp() / "glove.txt"
    file.write_bytes(GLOVE.encode()[:place] + junk + GLOVE.encode()[place:])
    try:
        outcome = glove_vectors(file, ["next to", "man"]).vectors.isfinite().all().item()
    except DataError as error:
        outcome = str(error)
    assert outcome is True or "glove.txt" in outcome
