"""Nothing reaches a real device unasked, and mistakes get messages that say what to do."""

import copy
import pickle
import subprocess
import sys
import traceback

import pytest
import requests
import torch
from qiskit.providers import BackendV2, Options
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import QiskitRuntimeService

from qphead import QPHead, QuantumLayer
from qphead.backends import BudgetError, JobError, collect, plan, submit
from qphead.backends.device.executors.base import Executor
from qphead.backends.device.jobs.folder import JobFolder
from tests.backends.device.stand_in import NAME, TOKEN

EXACT = QuantumLayer(2, 1, 1, "angle", "bel", seed=0)
X = torch.tensor([[0.3, -1.0]])


def test_without_a_budget_nobody_is_contacted(service, tmp_path):
    layer = EXACT.with_backend(NAME)
    for call in (lambda: layer(X), lambda: submit(layer, X, out=tmp_path / "job")):
        with pytest.raises(BudgetError, match="max_qpu_seconds"):
            call()
    assert not service.requests
    assert not (tmp_path / "job").exists()


def test_a_confirmation_is_told_the_planned_cost(service, tmp_path):
    layer, asked = EXACT.with_backend(NAME, shots=64), []
    with pytest.raises(BudgetError, match="Not confirmed"):
        submit(layer, X, out=tmp_path, confirm=asked.append)
    assert asked == [plan(layer, X).qpu_seconds]
    assert not service.jobs
    submit(layer, X, out=tmp_path, confirm=lambda seconds: True)
    assert len(service.jobs) == 1


def test_a_training_loop_stops_at_the_budget_however_the_layer_is_copied(service):
    layer = first = EXACT.with_backend(NAME, shots=64, max_qpu_seconds=14.5)

    def train(layer):
        for _ in range(9):
            layer(X).sum().backward()
            layer = copy.deepcopy(layer).with_backend(layer.backend, shots=64)

    with pytest.raises(BudgetError, match="budget of 14"):
        train(layer)
    # Each pass, forward or backward, is one job of three seconds.
    assert first.backend.spent_qpu_seconds == 12
    assert [job["cost"] for job in service.jobs] == [9, 9, 8, 5]


def test_a_budget_of_the_planned_cost_is_enough_and_is_the_jobs_limit(service):
    seconds = plan(EXACT.with_backend(NAME), X).qpu_seconds
    EXACT.with_backend(NAME, max_qpu_seconds=seconds)(X)
    assert [job["cost"] for job in service.jobs] == [seconds]


def test_jobs_that_wait_together_cannot_pass_the_budget(service, tmp_path):
    layer, service.stalled = EXACT.with_backend(NAME, shots=64, max_qpu_seconds=14), True
    for name in "ab":
        submit(layer, X, out=tmp_path / name)
    with pytest.raises(BudgetError, match="8 are set aside"):
        submit(layer, X, out=tmp_path / "c")
    assert [job["cost"] for job in service.jobs] == [9, 5]
    service.stalled, service.charge = False, 4
    submit(layer, X, out=tmp_path / "c")
    assert (service.jobs[2]["cost"], layer.backend.spent_qpu_seconds) == (6, 11)


def test_no_job_is_sent_with_less_time_than_those_before_it_took(service):
    layer, service.charge = EXACT.with_backend(NAME, shots=64, max_qpu_seconds=9), 5
    layer(X)
    with pytest.raises(BudgetError, match=r"3\.0 QPU seconds \(5\.0 at the pace.* 4\.0 of"):
        layer(X)
    assert len(service.jobs) == 1


def test_a_long_job_has_room_to_overrun_within_the_services_limit(service, tmp_path, monkeypatch):
    monkeypatch.setattr(Executor, "repetition_delay", 4e-3)
    layer = EXACT.with_backend(NAME, shots=100_000, max_qpu_seconds=10**6)
    submit(layer, X.expand(60, 2), out=tmp_path)
    estimates = [job.estimated_seconds for job in JobFolder(tmp_path).manifest().jobs]
    assert sum(estimates) > 3 * 3600
    assert [job["cost"] for job in service.jobs] == [3 * each for each in estimates]


def test_a_job_that_overran_and_failed_is_charged_in_full(service):
    layer = EXACT.with_backend(NAME, shots=64, max_qpu_seconds=10)
    service.fates, service.charge = ["Failed"], 9
    with pytest.raises(JobError):
        layer(X)
    with pytest.raises(BudgetError, match=r"1\.0 of the budget"):
        layer(X)


def test_a_charge_that_is_not_final_is_neither_believed_nor_forgotten(service, tmp_path):
    layer = EXACT.with_backend(NAME, shots=64, max_qpu_seconds=10)
    service.billed, service.charge = False, 8
    assert collect(submit(layer, X, out=tmp_path)).qpu_seconds is None
    with pytest.raises(BudgetError, match="set aside"):
        layer(X)
    service.billed = True
    with pytest.raises(BudgetError, match=r"2\.0 of the budget"):
        layer(X)


def test_a_job_that_never_arrived_keeps_no_time_aside(service):
    def refuse(request):
        raise requests.ConnectionError("Connection refused.")

    layer = EXACT.with_backend(NAME, shots=64, max_qpu_seconds=9)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(service, "create_job", refuse)
        with pytest.raises(ConnectionError):
            layer(X)
    layer(X)
    assert [job["cost"] for job in service.jobs] == [6]


def test_a_head_is_planned_as_its_layer_is():
    head, x = QPHead(3, 2, num_qubits=2).with_backend("fake_manila", shots=64), torch.ones(5, 3)
    assert plan(head, x) == plan(head.layer, head.encode(x))


def test_what_the_service_charges_beyond_the_estimate_counts(service):
    layer, service.charge = EXACT.with_backend(NAME, shots=64, max_qpu_seconds=7), 6
    layer(X)
    with pytest.raises(BudgetError, match=r"1\.0 of the budget"):
        layer(X)


def test_a_pickle_takes_neither_the_token_nor_the_budget(service):
    layer = EXACT.with_backend(QiskitRuntimeService().backend(NAME), shots=64, max_qpu_seconds=9)
    layer(X)
    stored = pickle.dumps(layer)
    assert TOKEN.encode() not in stored
    with pytest.raises(BudgetError, match="stayed behind"):
        pickle.loads(stored)(X)
    assert len(service.jobs) == 1


class OtherProvider(BackendV2):
    target, max_circuits, calls = GenericBackendV2(3, seed=0).target, None, 0

    @classmethod
    def _default_options(cls):
        return Options()

    def run(self, run_input, **options):
        self.calls += 1
        return AerSimulator().run(run_input, **options)


def test_an_unknown_kind_of_backend_is_taken_to_cost_money(tmp_path):
    device = OtherProvider(name="elsewhere")
    with pytest.raises(BudgetError, match="elsewhere is a real device"):
        EXACT.with_backend(device)(X)
    assert device.calls == 0
    submit(EXACT.with_backend(device, shots=4000, max_qpu_seconds=20), X, out=tmp_path)
    assert device.calls > 0
    torch.testing.assert_close(collect(tmp_path).values, EXACT(X).detach(), atol=0.07, rtol=0)


def test_another_providers_counts_outlast_a_full_disk(tmp_path):
    def fail(*arguments):
        raise OSError("No space left on device")

    device = OtherProvider(name="elsewhere")
    layer = EXACT.with_backend(device, shots=4000, max_qpu_seconds=99, jobs_dir=tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(JobFolder, "save_counts", fail)
        with pytest.raises(OSError, match="No space"):
            layer(X)
    calls = device.calls
    torch.testing.assert_close(layer(X), EXACT(X), atol=0.07, rtol=0)
    assert device.calls == calls
    assert layer.backend.spent_qpu_seconds == 3 * plan(layer, X).qpu_seconds


def test_missing_credentials_and_unknown_devices(service, monkeypatch):
    with pytest.raises(ValueError, match=f"no device 'ibm_fezz'. Choose from: {NAME}"):
        plan(EXACT.with_backend("ibm_fezz"), X)
    monkeypatch.setenv("QISKIT_IBM_INSTANCE", TOKEN)
    with pytest.raises(ValueError, match="no access to the instance") as refusal:
        plan(EXACT.with_backend(NAME), X)
    assert TOKEN not in "".join(traceback.format_exception(refusal.value))
    monkeypatch.delenv("QISKIT_IBM_TOKEN")
    with pytest.raises(PermissionError, match=r"No IBM Quantum credentials.*QISKIT_IBM_TOKEN"):
        EXACT.with_backend(NAME, max_qpu_seconds=9)(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EXACT.with_backend("exatc"), "Unknown backend 'exatc'. Choose 'exact'"),
        (lambda: EXACT.with_backend("fake_fezz"), "closest names are fake_fez,"),
        (lambda: EXACT.with_backend("noisy_fezz"), "closest names are fake_fez,"),
        (lambda: EXACT.with_backend("aer", gap=1), "no option 'gap'. It takes shots, gradient"),
        (lambda: EXACT.with_backend("aer", gradient="adjoint"), "'parameter-shift', 'spsa'"),
        (lambda: EXACT.with_backend(NAME, max_qpu_seconds=float("nan")), "finite number"),
        (lambda: EXACT.with_backend(NAME, shots=10**8), "from 1 to 10,000,000"),
        (lambda: QuantumLayer(6, backend="fake_manila"), "needs 6 .* has 5 .* narrower"),
        (lambda: QuantumLayer(20, backend="aer")(torch.ones(4 << 20)), "limit is 14 qubits"),
        (lambda: EXACT.with_backend("fake_manila")(X / 0), "must be finite"),
        (lambda: plan(EXACT, X), "needs a layer on a device"),
        (lambda: plan(EXACT, X.T), "sample of 2 real features"),
        (lambda: submit(QPHead(2, 2), X, out=""), "pass head.layer"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_an_exact_layer_imports_no_device_code():
    script = (
        "import sys, qphead; qphead.QuantumLayer(); "
        "assert {'qiskit_ibm_runtime', 'qiskit_aer', 'matplotlib'}.isdisjoint(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
