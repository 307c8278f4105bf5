"""Vectors for names and sentences, from a GloVe file or a text encoder."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgg_backbone.data.vocabulary import name_key
from sgg_backbone.features.networks import NetworkName, from_transformers, loading
from sgg_backbone.io.errors import DataError
from sgg_backbone.io.files import open_text

_SENTENCES_AT_ONCE = 256
# CLIP's limit, and far more than a caption has.
_MAX_TOKENS = 77


class NameVectors(NamedTuple):
    """``(names, width)`` vectors, and the names that had no known word."""

    vectors: Tensor
    unknown: list[str]


def glove_vectors(path: str | Path, names: Sequence[str]) -> NameVectors:
    """Return the mean of each name's words in a text file with a word and its numbers on each line.

    That is the format of GloVe, and of fastText's ``.vec``. Letter case does not count, and of two
    spellings the first is used. A name with no known word gets the mean of the other names.
    """
    words = [re.findall(r"[^\s_/-]+", name_key(name)) for name in names]
    found = _read_words(path, {word for name in words for word in name})
    known = [[found[word] for word in name if word in found] for name in words]
    means = [np.mean(vectors, axis=0) if vectors else None for vectors in known]
    if not found:
        raise DataError(
            f"{path} has a vector for none of the names, such as {names[0]!r}. It must be a GloVe "
            "text file, unzipped, in the language of the data."
        )
    usual = np.mean([mean for mean in means if mean is not None], axis=0)
    vectors = np.array([usual if mean is None else mean for mean in means])
    unknown = [name for name, mean in zip(names, means, strict=True) if mean is None]
    return NameVectors(torch.as_tensor(vectors), unknown)


def _read_words(path: str | Path, wanted: set[str]) -> dict[str, np.ndarray]:
    """Parse only the lines that are needed, since a file may have millions."""
    found: dict[str, np.ndarray] = {}
    width = 0
    with open_text(path, errors="replace") as file:
        for number, line in enumerate(file, start=1):
            word, *rest = line.split(maxsplit=1) or [""]
            word = word.lower() if word.isascii() else name_key(word)
            if word not in wanted or word in found:
                continue
            fields = "".join(rest).split()
            if number == 1 and len(fields) == 1 and (word + fields[0]).isdecimal():
                continue  # fastText starts with its numbers of words and of dimensions.
            try:
                with np.errstate(over="ignore"):
                    vector = np.array(fields, dtype=np.float32)
            except ValueError:
                continue  # The 840B file has entries with spaces, such as "at name@domain.com".
            if not fields or len(fields) != (width := width or len(fields)):
                raise DataError(
                    f"{path}, line {number}: {word!r} has {len(fields)} numbers, but earlier words "
                    f"have {width}. The file may be cut off; fetch it again."
                )
            if not np.isfinite(vector).all():
                raise DataError(f"{path}, line {number}: the vector of {word!r} is not finite.")
            found[word] = vector
    return found


class TextEncoder:
    """A model of the Hugging Face hub, or its folder, that gives one vector for a text.

    A model of texts and images, such as CLIP, gives its projected text features. Any other gives
    the mean of its last hidden states over the text's tokens.
    """

    def __init__(self, name: str | Path) -> None:
        network = NetworkName.parse(name)
        with loading(network, "Name a text model with safetensors weights, or its folder."):
            from transformers import AutoTokenizer

            self._model = from_transformers("AutoModel", network)
            self._tokenizer = AutoTokenizer.from_pretrained(network.source, trust_remote_code=False)
            self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
            self(["a text", "a longer text"])  # A model that takes no text fails here.

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """Return ``(len(texts), width)``."""
        starts = range(0, len(texts), _SENTENCES_AT_ONCE)
        return torch.cat([self._embed(texts[i : i + _SENTENCES_AT_ONCE]) for i in starts])

    def _embed(self, texts: Sequence[str]) -> Tensor:
        tokens = self._tokenizer(
            list(texts), padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
        )
        ids, mask = tokens["input_ids"], tokens["attention_mask"]
        if hasattr(self._model, "get_text_features"):
            return self._model.get_text_features(input_ids=ids, attention_mask=mask).pooler_output
        model = self._model.get_encoder() if self._model.config.is_encoder_decoder else self._model
        states = model(input_ids=ids, attention_mask=mask).last_hidden_state
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
