"""Instances, outages, refusals and rate limits, with IBM's client over a mock of its API."""

import time
import traceback

import pytest
import torch
from qiskit_ibm_runtime import QiskitRuntimeService
from qiskit_ibm_runtime.utils.default_session import set_cm_session

from qphead import QuantumLayer
from qphead.backends import BudgetError, JobError, collect, plan, submit
from qphead.backends.device import tracker
from qphead.backends.device.jobs.folder import JobFolder
from tests.backends.device.stand_in import INSTANCE, NAME, OTHER_INSTANCE, TOKEN, Fault, program_of
from tests.backends.device.test_tracker import (
    EXACT,
    SHOTS,
    X,
    assert_right,
    on_device,
    states,
    two_jobs,  # noqa: F401
)


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each sleep, none of which is taken."""
    found = []
    monkeypatch.setattr(time, "sleep", found.append)
    return found


def in_other_instance():
    backend = QiskitRuntimeService().backend(NAME, instance=OTHER_INSTANCE)
    return EXACT.with_backend(backend, shots=SHOTS, rescaling=False, max_qpu_seconds=100)


def instances(service):
    return [job["instance"] for job in service.jobs]


@pytest.mark.parametrize("has_default", [True, False])
def test_jobs_go_to_the_backends_own_instance(service, tmp_path, monkeypatch, caplog, has_default):
    if not has_default:
        monkeypatch.delenv("QISKIT_IBM_INSTANCE")
    layer, service.fates = in_other_instance(), ["Completed", "Failed"]
    caplog.clear()
    submit(layer, X, out=tmp_path)
    assert not caplog.records
    assert JobFolder(tmp_path).manifest().address.instance == OTHER_INSTANCE
    assert_right(collect(tmp_path, resubmit=True, max_qpu_seconds=9).values)
    assert instances(service) == [OTHER_INSTANCE] * 3


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_folder_that_names_the_wrong_instance_is_collected(service, tmp_path, has_ids):
    """Version 0.1.0 wrote such folders."""
    folder = JobFolder(submit(on_device(), X, out=tmp_path))
    manifest = folder.manifest()
    manifest.address.instance = OTHER_INSTANCE
    for job in manifest.jobs:
        job.attempts[0].job_id = job.attempts[0].job_id if has_ids else None
    folder.save_manifest(manifest)
    assert_right(collect(tmp_path, resubmit=True, max_qpu_seconds=9).values)
    assert instances(service) == [INSTANCE] * 2


def test_an_instance_that_cannot_be_searched_does_not_make_a_job_unknown(service, tmp_path):
    submit(in_other_instance(), X, out=tmp_path)
    service.faults = [Fault("job_details", 404, times=1), Fault("job_details", 500)]
    with pytest.raises(ConnectionError):
        collect(
            tmp_path, resubmit=True, max_qpu_seconds=9, device=QiskitRuntimeService().backend(NAME)
        )
    assert len(service.jobs) == 2


def test_what_is_unsent_goes_to_the_instance_that_the_layer_has_now(service, tmp_path):
    service.faults = [Fault("create_job", 409, times=1, after=1)]
    with pytest.raises(JobError):
        submit(in_other_instance(), X, out=tmp_path)
    assert_right(collect(submit(on_device(), X, out=tmp_path)).values)
    assert instances(service) == [OTHER_INSTANCE, INSTANCE]
    assert JobFolder(tmp_path).manifest().address.instance == INSTANCE


def test_another_accounts_jobs_are_not_sent_again(service, tmp_path):
    submit(in_other_instance(), X, out=tmp_path)
    service.instances = [INSTANCE]
    for call in (collect, lambda out: submit(on_device(), X, out=out, resubmit=True)):
        with pytest.raises(ValueError, match="no access to the job's instance"):
            call(tmp_path)
    assert len(service.jobs) == 2


@pytest.mark.parametrize(
    "endpoint", ["list_backends", "backend_configuration", "backend_properties", "job_metrics"]
)
def test_results_are_collected_during_an_outage(service, tmp_path, endpoint):
    submit(on_device(), X, out=tmp_path)
    service.faults = [Fault(endpoint, 503)]
    assert states(tmp_path) == ["finished", "finished"]
    assert_right(collect(tmp_path).values)


def test_results_outlive_their_device(service, tmp_path):
    submit(on_device(), X, out=tmp_path)
    service.retired = True
    assert_right(collect(submit(on_device(), X, out=tmp_path), resubmit=True).values)
    with pytest.raises(ValueError, match=f"no device '{NAME}'"):
        on_device()(X)


@pytest.mark.parametrize("endpoint", ["list_backends", "backend_properties"])
def test_an_outage_is_not_taken_for_a_missing_device(service, endpoint):
    service.faults = [Fault(endpoint, 503)]
    with pytest.raises(ConnectionError, match="503"):
        plan(on_device(), X)


def test_a_result_that_cannot_be_fetched_holds_up_no_other(service, tmp_path):
    submit(on_device(), X, out=tmp_path)
    service.faults = [Fault("job_results", 404, times=1)]
    with pytest.raises(JobError, match="404"):
        collect(tmp_path)
    assert states(tmp_path) == ["finished", "collected"]


@pytest.mark.parametrize("code", [400, 401, 403, 404, 409])
@pytest.mark.parametrize("accepted", [0, 1])
def test_a_refusal_is_named_and_costs_nothing(service, tmp_path, monkeypatch, code, accepted):
    monkeypatch.setattr(tracker, "GRACE_SECONDS", 60)
    layer, service.faults = on_device(), [Fault("create_job", code, after=accepted)]
    with pytest.raises(JobError, match=f"refused.*{code}.*Reason {code}") as refusal:
        submit(layer, X, out=tmp_path)
    shown = "".join(traceback.format_exception(refusal.value))
    assert "safe to try again" not in shown
    assert TOKEN not in shown
    assert layer.backend.spent_qpu_seconds == 3 * accepted
    assert states(tmp_path)[accepted:] == ["unsent"] * (2 - accepted)
    service.faults = []
    assert_right(collect(submit(layer, X, out=tmp_path)).values)
    assert (len(service.jobs), layer.backend.spent_qpu_seconds) == (2, 6)


def test_a_refusal_leaves_the_whole_budget(service):
    layer, service.faults = on_device(max_qpu_seconds=6), [Fault("create_job", 400, times=1)]
    with pytest.raises(JobError):
        layer(X)
    assert_right(layer(X))


@pytest.mark.parametrize(
    ("headers", "expected"), [({"Retry-After": "42"}, [42] * 3), ({}, [1, 2, 4])]
)
def test_a_rate_limit_is_waited_out(service, tmp_path, waits, headers, expected):
    layer = on_device()
    service.faults = [Fault("create_job", 429, times=3, after=1, headers=headers)]
    assert_right(collect(submit(layer, X, out=tmp_path)).values)
    assert [each for each in waits if each] == expected
    assert (len(service.jobs), layer.backend.spent_qpu_seconds) == (2, 6)


@pytest.mark.parametrize(
    "endpoint", ["instance_usage", "backend_status", "job_details", "job_results"]
)
def test_a_rate_limit_on_other_requests_is_waited_out(service, waits, endpoint):
    service.faults = [Fault(endpoint, 429, times=2)]
    assert_right(on_device()(X))
    assert len(service.jobs) == 2


@pytest.mark.parametrize("after", range(3))
def test_a_rate_limit_is_not_taken_for_a_missing_device(service, waits, after):
    layer = on_device()
    layer(X)
    service.faults = [Fault("list_backends", 429, times=2, after=after)]
    assert_right(layer(X))
    assert len(service.jobs) == 4


def test_a_rate_limit_that_never_ends_costs_nothing(service, tmp_path, waits):
    layer, service.faults = on_device(), [Fault("create_job", 429)]
    with pytest.raises(JobError, match="429"):
        submit(layer, X, out=tmp_path)
    assert 300 < sum(waits) < 900
    assert (states(tmp_path), layer.backend.spent_qpu_seconds) == (["unsent"] * 2, 0)


def test_a_timeout_holds_under_a_rate_limit(service, tmp_path, waits):
    submit(on_device(), X, out=tmp_path)
    service.faults = [Fault("job_details", 429)]
    with pytest.raises(OSError, match="429"):
        collect(tmp_path, timeout=0.5)
    assert not any(waits)


@pytest.mark.parametrize("code", [500, 503, 504, 524])
def test_a_job_that_arrived_despite_an_error_is_paid_for_once(service, tmp_path, code):
    """The client's own policy is to post the job again."""
    layer, service.faults = on_device(), [Fault("create_job", code, times=1, served=True)]
    with pytest.raises(ConnectionError, match="safe to try again"):
        submit(layer, X, out=tmp_path)
    assert_right(collect(submit(layer, X, out=tmp_path)).values)
    assert (len(service.jobs), layer.backend.spent_qpu_seconds) == (2, 6)


def test_no_job_joins_an_open_session(service, tmp_path):
    layer = on_device()
    set_cm_session(object())
    try:
        with pytest.raises(JobError, match="Session or Batch is open"):
            submit(layer, X, out=tmp_path)
    finally:
        set_cm_session(None)
    assert (service.jobs, layer.backend.spent_qpu_seconds) == ([], 0)


@pytest.mark.parametrize("charge", [None, -1, "soon"])
def test_an_unknown_cost_stays_charged_in_full(service, tmp_path, charge):
    layer, service.charge = on_device(max_qpu_seconds=30), charge
    assert collect(submit(layer, X, out=tmp_path)).qpu_seconds is None
    layer(X)
    with pytest.raises(BudgetError):
        layer(X)
    assert sum(job["cost"] for job in service.jobs) == layer.backend.spent_qpu_seconds == 30


def test_a_part_of_the_cost_is_not_reported_as_the_whole(service, tmp_path):
    submit(on_device(), X, out=tmp_path)
    service.faults = [Fault("job_metrics", 404, times=1)]
    assert collect(tmp_path).qpu_seconds is None


@pytest.mark.parametrize("fate", ["Stopped", "Cancelled - Ran too long"])
def test_a_job_that_ran_out_of_time_is_sent_again_with_more(service, tmp_path, fate):
    service.fates = [fate]
    with pytest.raises(JobError, match="longer than its time limit"):
        collect(submit(on_device(), X, out=tmp_path), timeout=1)
    assert service.jobs[0]["cost"] == 9
    with pytest.raises(BudgetError, match=r"about 10\.0 QPU seconds"):
        collect(tmp_path, resubmit=True, max_qpu_seconds=9)
    assert_right(collect(tmp_path, resubmit=True, confirm=lambda seconds: True).values)
    assert service.jobs[2]["cost"] == 30


@pytest.mark.parametrize("as_object", [True, False])
def test_a_layer_sends_nothing_to_a_coupler_that_died_since_it_compiled(service, as_object):
    device = QiskitRuntimeService().backend(NAME) if as_object else NAME
    layer = QuantumLayer(2, 1, 1).with_backend(device, shots=64, max_qpu_seconds=99)
    layer(torch.ones(4))
    sent, service.dead = len(service.jobs), [[qubit, qubit + 1] for qubit in range(4)]
    with pytest.raises(ValueError, match=r"cannot run now.*with_backend"):
        layer(torch.ones(4))
    assert len(service.jobs) == sent


@pytest.mark.parametrize("twirling", [False, True])
def test_decoupling_pulses_only_the_tiles(service, tmp_path, twirling):
    options = {"gap": 1, "dynamical_decoupling": True, "twirling": twirling, "rescaling": False}
    layer = QuantumLayer(2, 2, 1).with_backend(NAME, shots=64, max_qpu_seconds=99, **options)
    x = torch.ones(2, 4)
    submit(layer, x, out=tmp_path)
    pulsed = {
        item.circuit.find_bit(qubit).index
        for item in program_of(service.jobs[0]).items
        for each in item.circuit
        for qubit in each.qubits
        if each.name not in ("delay", "barrier")
    }
    assert pulsed == {qubit for tile in plan(layer, x).tiles for qubit in tile} == {0, 1, 3, 4}


def test_counts_add_up_to_the_shots_as_twirling_rounds_them(service, tmp_path):
    result = collect(submit(on_device(shots=200, twirling=True), X, out=tmp_path))
    assert result.executions == 5 * SHOTS
    assert_right(result.values)


def forget(service, kind, qubits):
    """Take an error rate out of the calibration data, wherever it concerns these qubits alone."""
    entries = [service.properties["qubits"][qubit] for qubit in qubits]
    if kind != "readout":
        gates = (each for each in service.properties["gates"] if each["gate"] == kind)
        entries = [each["parameters"] for each in gates if set(each["qubits"]) <= set(qubits)]
    for entry in entries:
        entry[:] = [each for each in entry if each["name"] not in ("readout_error", "gate_error")]


@pytest.mark.parametrize("kind", ["readout", "sx", "cx"])
def test_a_part_without_an_error_rate_is_avoided(service, kind):
    layer, x = QuantumLayer(2, 1, 1, seed=0).with_backend(NAME, shots=SHOTS), torch.ones(1, 4)
    before = plan(layer, x)
    forget(service, kind, before.tiles[0])
    after = plan(layer, x)
    assert set(after.tiles[0]) != set(before.tiles[0])
    assert after.signal < before.signal + 0.005


@pytest.mark.parametrize("kind", ["readout", "sx", "cx", "all"])
def test_a_device_without_error_rates_is_not_taken_for_a_perfect_one(service, kind):
    if kind == "all":
        service.properties = {}
    else:
        forget(service, kind, range(5))
    with pytest.raises(ValueError, match=r"reports no error rates|that work"):
        on_device()(X)
    assert not service.jobs
