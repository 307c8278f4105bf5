"""Kills, dropped connections and failed jobs, against a mock of IBM Quantum's HTTP API."""

import errno
import itertools
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests
import torch

from qphead import QuantumLayer
from qphead.backends import BudgetError, JobError, collect, status, submit
from qphead.backends.device import tracker
from qphead.backends.device.jobs import limits
from qphead.backends.device.jobs.folder import JobFolder
from tests.backends.device.stand_in import NAME, TOKEN, StandIn

SHOTS = 256
EXACT = QuantumLayer(2, 1, 1, "angle", seed=0)
X = torch.linspace(-2, 2, 12).view(6, 2)


def on_device(**options):
    options = {"max_qpu_seconds": 100, "shots": SHOTS, "rescaling": False} | options
    return EXACT.with_backend(NAME, **options)


def assert_right(values):
    torch.testing.assert_close(values.detach(), EXACT(X).detach(), atol=4 / SHOTS**0.5, rtol=0)


def states(folder):
    return [job.state for job in status(folder)]


@pytest.fixture(autouse=True)
def two_jobs(monkeypatch):
    """Three rounds of data fill one job, and two of calibration go into another."""
    monkeypatch.setattr(limits, "MAX_EXECUTIONS", 3 * SHOTS)


class Killed(KeyboardInterrupt):
    pass


def interrupt(patch, step, error, targets):
    """Raise ``error`` at the given step; the moments before and after each call are steps."""
    steps = itertools.count()

    def wrapped(function):
        def call(*arguments, **options):
            if next(steps) == step:
                raise error
            result = function(*arguments, **options)
            if next(steps) == step:
                raise error
            return result

        return call

    for owner, name in targets:
        patch.setattr(owner, name, wrapped(getattr(owner, name)))


@pytest.mark.parametrize(
    ("error", "seen", "targets", "least"),
    [
        (Killed(), Killed, [(JobFolder, "write"), (StandIn, "create_job")], 28),
        (
            requests.ReadTimeout("Read timed out."),
            ConnectionError,
            [(StandIn, name) for name in ("create_job", "job_details", "job_results")],
            12,
        ),
        (OSError(errno.ENOSPC, "No space left on device"), OSError, [(os, "fsync")], 24),
    ],
    ids=["kill", "dropped connection", "full disk"],
)
def test_no_step_loses_or_repeats_a_job(service, tmp_path, error, seen, targets, least):
    for step in itertools.count():
        out = tmp_path / str(step)
        with pytest.MonkeyPatch.context() as patch:
            interrupt(patch, step, error, targets)
            try:
                collect(submit(on_device(), X, out=out))
                break
            except seen:
                pass
        result = collect(submit(on_device(), X, out=out))
        assert_right(result.values)
        assert sorted(result.job_ids) == sorted(job["id"] for job in service.jobs)
        for file in service.folder.glob("*.json"):
            file.unlink()
    assert step >= least


def test_a_process_killed_between_submitting_and_recording(service, tmp_path):
    script = f"""
import os, signal, pytest
from tests.backends.device.test_tracker import *
service = StandIn({str(service.folder)!r}, pytest.MonkeyPatch())
accept = service.create_job
service.create_job = lambda request: (accept(request), os.kill(os.getpid(), signal.SIGKILL))
submit(on_device(), X, out={str(tmp_path / "job")!r})
"""
    child = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[3])
    assert child.returncode == -signal.SIGKILL
    (attempt,) = JobFolder(tmp_path / "job").manifest().jobs[0].attempts
    assert attempt.job_id is None
    result = collect(tmp_path / "job")
    assert_right(result.values)
    assert result.job_ids == tuple(job["id"] for job in service.jobs)
    assert (result.qpu_seconds, result.latency_seconds, result.simulated) == (1, 90.5, False)


def test_a_job_that_is_listed_late_is_not_sent_again(service, tmp_path, monkeypatch):
    with pytest.MonkeyPatch.context() as patch:
        interrupt(patch, 1, Killed(), [(StandIn, "create_job")])
        with pytest.raises(Killed):
            submit(on_device(), X, out=tmp_path)
    monkeypatch.setattr(tracker, "GRACE_SECONDS", 60)
    manifest = JobFolder(tmp_path).manifest()
    manifest.jobs[0].attempts[0].started -= 300  # the upload was slow
    JobFolder(tmp_path).save_manifest(manifest)
    service.unlisted = True
    assert states(tmp_path) == ["unconfirmed", "unsent"]
    monkeypatch.setattr(tracker.time, "sleep", lambda _: setattr(service, "unlisted", False))
    assert_right(collect(submit(on_device(), X, out=tmp_path)).values)
    assert len(service.jobs) == 2


@pytest.mark.parametrize(("fate", "reason"), [("Failed", "9707"), ("Cancelled", "cancelled")])
def test_only_what_failed_is_sent_again_and_only_when_told(service, tmp_path, fate, reason):
    service.fates = ["Completed", fate]
    submit(on_device(), X, out=tmp_path)
    with pytest.raises(JobError, match=f"1 of 2 jobs(?s:.*){reason}.*--resubmit"):
        collect(tmp_path)
    assert states(tmp_path) == ["collected", "failed"]
    submit(on_device(), X, out=tmp_path)
    with pytest.raises(BudgetError):
        collect(tmp_path, resubmit=True)
    assert len(service.jobs) == 2
    assert_right(collect(tmp_path, resubmit=True, max_qpu_seconds=3).values)
    assert len(service.jobs) == 3


def test_a_job_that_the_service_forgot_holds_up_no_other(service, tmp_path):
    submit(on_device(), X, out=tmp_path)
    file = service.folder / f"{service.jobs[0]['id']}.json"
    hidden = file.rename(tmp_path / "hidden")
    with pytest.raises(JobError, match="does not know it"):
        collect(tmp_path)
    assert states(tmp_path) == ["failed", "collected"]
    hidden.rename(file)
    assert_right(collect(tmp_path, resubmit=True).values)
    assert len(service.jobs) == 2


def test_a_folder_under_the_home_directory(service, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(service.folder)
    assert submit(on_device(), X, out="~/job") == tmp_path / "job"


def test_a_resubmission_is_checked_against_the_device_as_it_is_now(service, tmp_path):
    service.fates = ["Failed"]
    submit(
        QuantumLayer(2, 2, 1).with_backend(NAME, shots=8, max_qpu_seconds=9),
        X[:, [0, 1, 0, 1]],
        out=tmp_path,
    )
    service.dead = [[qubit, qubit + 1] for qubit in range(4)]
    with pytest.raises(ValueError, match=r"'cx' on qubits .* cannot run now"):
        collect(tmp_path, resubmit=True, max_qpu_seconds=9)
    assert len(service.jobs) == 1


def test_a_timeout_leaves_the_jobs_running(service, tmp_path):
    service.stalled = True
    submit(on_device(), X, out=tmp_path)
    with pytest.raises(TimeoutError, match="2 of 2 jobs have not finished"):
        collect(tmp_path, timeout=0.02)
    assert states(tmp_path) == ["queued", "queued"]
    service.stalled = False
    assert states(tmp_path) == ["finished", "finished"]
    assert_right(collect(tmp_path).values)
    assert len(service.jobs) == 2


def test_a_collected_folder_stands_alone_and_holds_no_token(service, tmp_path, monkeypatch):
    first = collect(submit(on_device(), X, out=tmp_path / "job"))
    monkeypatch.delenv("QISKIT_IBM_TOKEN")
    moved = (tmp_path / "job").rename(tmp_path / "moved")
    assert torch.equal(collect(moved).values, first.values)
    assert not any(TOKEN.encode() in file.read_bytes() for file in moved.iterdir())


def test_simultaneous_submissions_send_once(service, tmp_path):
    layer = on_device()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: submit(layer, X, out=tmp_path), range(2)))
    assert len(service.jobs) == 2


def test_a_folder_refuses_other_work(service, tmp_path):
    submit(on_device(), X, out=tmp_path)
    submit(on_device(), X * (1 + 1e-6), out=tmp_path)
    for layer, x, changed in [
        (on_device(), X + 0.01, "features"),
        (on_device(), X[:2], "shape"),
        (on_device(shots=9), X, "sampling"),
        (QuantumLayer(2, 1, 1, "angle", seed=1).with_backend(on_device().backend), X, "weights"),
        (QuantumLayer(2, 1, 1, "angle", "bel").with_backend(on_device().backend), X, "circuits"),
    ]:
        with pytest.raises(ValueError, match=f"other work .different {changed}"):
            submit(layer, x, out=tmp_path)
    assert len(service.jobs) == 2


def test_a_call_of_a_layer_that_was_cut_off_is_picked_up(service):
    with pytest.MonkeyPatch.context() as patch:
        interrupt(patch, 0, Killed(), [(StandIn, "job_results")])
        with pytest.raises(Killed):
            on_device()(X)
    layer = on_device()
    assert_right(layer(X))
    assert (len(service.jobs), layer.backend.spent_qpu_seconds) == (2, 0)
    layer(X)
    assert len(service.jobs) == 4


def test_folders_that_cannot_be_read_say_why(service, tmp_path):
    with pytest.raises(FileNotFoundError, match="not a job folder"):
        collect(tmp_path / "nothing")
    assert not (tmp_path / "nothing").exists()
    collect(submit(on_device(), X, out=tmp_path))
    counts, manifest = tmp_path / "job-counts-0.safetensors", tmp_path / "job.json"
    counts.write_bytes(counts.read_bytes()[:50])
    with pytest.raises(ValueError, match=r"damaged.*Delete it"):
        collect(tmp_path)
    counts.unlink()
    assert_right(collect(tmp_path).values)
    manifest.write_text(
        json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}), "utf-16"
    )
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        status(tmp_path)


def test_a_full_disk_is_named_with_the_way_on(service, tmp_path, monkeypatch):
    interrupt(monkeypatch, 0, OSError(errno.ENOSPC, "No space left"), [(os, "fsync")])
    with pytest.raises(OSError, match=r"job-inputs.* No space left.* again"):
        submit(on_device(), X, out=tmp_path)
    assert not service.jobs


def test_paid_results_need_no_qpy(service, tmp_path):
    submit(on_device(), X, out=tmp_path)
    (tmp_path / "job-circuits.qpy").write_bytes(b"QISKIT\xff")
    assert_right(collect(tmp_path).values)


def test_counts_of_earlier_work_never_pass_for_new_ones(service, tmp_path):
    collect(submit(on_device(), -X, out=tmp_path))
    (tmp_path / "job.json").unlink()
    with pytest.raises(ValueError, match="counts of earlier work"):
        submit(on_device(), X, out=tmp_path)
    assert len(service.jobs) == 2


def test_a_timeout_holds_while_another_writer_has_the_folder(service, tmp_path):
    with JobFolder(submit(on_device(), X, out=tmp_path)).locked(), pytest.raises(TimeoutError):
        collect(tmp_path, timeout=0.01)
