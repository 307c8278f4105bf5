"""Samples are fresh for each submission, and counts that cannot be right are refused."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from qphead import QuantumLayer
from qphead.backends import collect, submit
from tests.backends.device.jobs.test_folder import COUNTS, STORED

EXACT = QuantumLayer(2, 1, 1, "angle", seed=0)
X = torch.linspace(-2, 2, 8).view(4, 2)


def seeded(**options):
    return EXACT.with_backend("fake_manila", rescaling=False, **options)


@pytest.mark.parametrize("twirling", [False, True])
def test_a_seed_fixes_one_stream_for_calls_and_submissions(tmp_path, twirling):
    def stream(home):
        layer = seeded(shots=100, twirling=twirling)
        first, second = (collect(submit(layer, X, out=home / name)).values for name in "ab")
        return torch.stack([first, second, layer(X).detach()])

    found = stream(tmp_path / "one")
    assert len(found.unique(dim=0)) == 3
    assert torch.equal(stream(tmp_path / "two"), found)


def test_a_script_that_resumes_a_folder_goes_on_with_the_same_stream(tmp_path):
    layer = seeded()
    expected = [collect(submit(layer, X, out=tmp_path / name)).values for name in "ab"]
    assert torch.equal(collect(submit(layer, X, out=tmp_path / "a")).values, expected[0])
    layer = seeded()
    found = [collect(submit(layer, X, out=tmp_path / name)).values for name in "ac"]
    assert torch.equal(torch.stack(found), torch.stack(expected))


def flip(bit):
    return lambda array: np.put(array, 0, array[0] ^ array.dtype.type(1 << bit))


def move_too_many(array):
    array[:2] += [-20_000, 20_000]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("0.counts", flip(0), "shots, not 20,000"),
        ("0.counts", flip(20), "shots, not 20,000"),
        ("2.counts", flip(9), "shots, not 20,000"),
        ("0.rows", flip(0), "shots, not 20,000"),
        ("0.counts", move_too_many, "not positive"),
        ("0.outcomes", flip(2), "bits that were not measured"),
        ("1.outcomes", flip(63), "bits that were not measured"),
        ("0.outcomes", flip(0), "an outcome twice"),
    ],
)
def test_counts_that_cannot_be_right_are_refused(tmp_path, name, change, message):
    file = shutil.copytree(STORED, tmp_path / "job") / COUNTS
    arrays = load_file(file)
    change(arrays[name])
    save_file(arrays, file)
    with pytest.raises(ValueError, match=f"{COUNTS} is damaged.*{message}"):
        collect(file.parent)


@pytest.mark.parametrize("name", [COUNTS, "job-angles.safetensors"])
def test_no_flipped_bit_changes_a_result(tmp_path, name):
    expected = collect(submit(seeded(shots=3), X[:1], out=tmp_path)).values
    content, refused = (tmp_path / name).read_bytes(), 0
    for place in range(0, len(content), 5):
        changed = bytearray(content)
        changed[place] ^= 1
        (tmp_path / name).write_bytes(changed)
        try:
            assert torch.equal(collect(tmp_path).values, expected)
        except ValueError:
            refused += 1
    assert refused > len(content) / 6
