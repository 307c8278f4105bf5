"""Job folders that are damaged, or come from a stranger."""

import json
import shutil
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qphead.backends import collect, status
from qphead.backends.device.jobs.folder import JobFolder, packed

STORED = Path(__file__).parents[1] / "format_1"
COUNTS = "job-counts-0.safetensors"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED, tmp_path / "job")


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


@settings(max_examples=200)
@given(
    st.sampled_from(list(places(json.loads((STORED / "job.json").read_text())))[1:]),
    st.sampled_from([None, [], {}, "../x", -1, 0, 1, 3, 10**30, float("nan")]),
)
def test_an_edited_record_gives_the_same_values_or_our_error(tmp_path_factory, place, value):
    folder = shutil.copytree(STORED, tmp_path_factory.mktemp("edited") / "job")
    record = json.loads((folder / "job.json").read_text())
    reduce(getitem, place[:-1], record)[place[-1]] = value
    (folder / "job.json").write_text(json.dumps(record))
    try:
        found, states = collect(folder).values.flatten(), [job.state for job in status(folder)]
    except ValueError as error:
        assert str(folder) in str(error)  # noqa: PT017
        return
    assert states == ["collected"]
    assert torch.equal(found, collect(STORED).values.flatten()[: len(found)])


def test_counts_that_leave_circuits_out_are_refused(folder):
    arrays = JobFolder(folder).read_arrays("job-counts-0")
    arrays["0.rows"] = arrays["0.rows"] * 0
    (folder / COUNTS).write_bytes(packed(arrays))
    with pytest.raises(ValueError, match=f"{COUNTS} is damaged.*1 circuits, not 2"):
        collect(folder)


def test_qpy_that_could_run_code_is_not_read(folder):
    (folder / COUNTS).unlink()
    circuits = folder / "job-circuits.qpy"
    circuits.write_bytes(b"QISKIT\x0c" + circuits.read_bytes()[7:])
    with pytest.raises(ValueError, match="version 13 or later"):
        collect(folder)


@pytest.mark.parametrize("name", ["job.lock", "job.json.part", f"{COUNTS}.part", COUNTS])
def test_links_lead_no_write_outside(folder, tmp_path, name):
    (folder / COUNTS).unlink()
    (folder / name).symlink_to(tmp_path / "outside")
    with suppress(OSError):
        collect(folder)
    assert not (tmp_path / "outside").exists()
    assert name == "job.lock" or JobFolder(folder).has_counts(0)
