"""IBM Quantum's HTTP API, mocked in the test's own process.

Only ``requests.adapters.HTTPAdapter.send`` is replaced, and sockets are blocked. Everything above
it is the installed client's own: signing in, the choice of an instance, the Sampler, the encoding
of programs and results, the policy for retries, and the errors. Jobs are kept in files, so they
outlive a killed process.
"""

import base64
import io
import json
import math
import re
import socket
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import requests
from ibm_quantum_schemas.common import CompressedTensorModel
from ibm_quantum_schemas.executor import version_2_0 as schema
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.accounts import management
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_ibm_runtime.fake_provider.executor.run_quantum_program import run_quantum_program
from qiskit_ibm_runtime.options_models.simulator import SimulatorOptions
from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS
from urllib3 import HTTPResponse
from urllib3.exceptions import MaxRetryError

from qphead.backends.device import tracker
from qphead.backends.device.compile import workload

NAME = "ibm_stand_in"
TOKEN = "a-token-that-must-never-be-stored"
INSTANCE = "crn:v1:bluemix:public:quantum-computing:us-east:a/account:default::"
OTHER_INSTANCE = "crn:v1:bluemix:public:quantum-computing:us-east:a/account:other::"

_ROUTES = {
    r"POST /identity/token": "access_token",
    r"POST /v3/resources/search": "list_instances",
    r"GET /api/v1/plan": "catalog_entry",
    r"GET /api/v1/instances/usage": "instance_usage",
    r"GET /api/v1/backends": "list_backends",
    r"GET /api/v1/backends/\w+/configuration": "backend_configuration",
    r"GET /api/v1/backends/\w+/properties": "backend_properties",
    r"GET /api/v1/backends/\w+/status": "backend_status",
    r"POST /api/v1/jobs": "create_job",
    r"GET /api/v1/jobs": "list_jobs",
    r"GET /api/v1/jobs/\w+": "job_details",
    r"GET /api/v1/jobs/\w+/metrics": "job_metrics",
    r"GET /api/v1/jobs/\w+/results": "job_results",
}
_STATES = {
    "Failed": {"status": "Failed", "reason": "Temporary Internal Error", "reason_code": 9707},
    "Stopped": {"status": "Cancelled", "reason": "RAN TOO LONG", "reason_code": 1305},
}


class NotFoundError(Exception):
    """The answer is 404."""


@dataclass
class Fault:
    """An error status in place of an endpoint's answer.

    Attributes:
        endpoint: The name of a method of ``StandIn``.
        times: How many requests get it.
        after: How many requests are answered as usual first.
        served: Whether the request takes effect all the same, as when a gateway times out.
    """

    endpoint: str
    status: int
    times: float = math.inf
    after: int = 0
    served: bool = False
    headers: dict = field(default_factory=dict)


class StandIn:
    """An account with two instances, which both reach one noiseless five-qubit device.

    Attributes:
        fates: The final state of each next job; after these, "Completed".
        stalled: While true, every job is queued.
        unlisted: While true, no job is found by its tag.
        retired: While true, the device is gone, and its jobs remain.
        charge: The QPU seconds that each job is said to have taken; ``None`` leaves them out.
        billed: While false, that figure is still being worked out.
        dead: Couplers that are reported dead.
        properties: The calibration data.
        instances: The instances that the account has.
        faults: Errors to answer with.
        requests: The endpoint of each request so far.
    """

    def __init__(self, folder, monkeypatch):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.fates, self.dead, self.faults, self.requests = [], [], [], []
        self.stalled = self.unlisted = self.retired = False
        self.charge, self.billed, self.instances = 1, True, [INSTANCE, OTHER_INSTANCE]
        self.properties = _device_file(FakeManilaV2.props_filename)
        monkeypatch.setattr(socket, "socket", _no_network)
        monkeypatch.setattr(socket, "getaddrinfo", _no_network)
        monkeypatch.setattr(
            requests.adapters.HTTPAdapter,
            "send",
            lambda adapter, request, **_: self._send(adapter, request),
        )
        saved = str(self.folder / "accounts")
        monkeypatch.setattr(management, "_DEFAULT_ACCOUNT_CONFIG_JSON_FILE", saved)
        monkeypatch.setenv("QISKIT_IBM_TOKEN", TOKEN)
        monkeypatch.setenv("QISKIT_IBM_INSTANCE", INSTANCE)
        # Otherwise the client reads the whole call stack for each request, which is slow.
        monkeypatch.setenv("USAGE_DATA_OPT_OUT", "True")
        monkeypatch.setenv("QPHEAD_JOBS", str(self.folder / "layer-jobs"))
        monkeypatch.setattr(tracker, "POLL_SECONDS", 0.01)
        monkeypatch.setattr(tracker, "GRACE_SECONDS", 0.0)
        # These tests take few shots to be quick, which repeating the calibration would undo.
        monkeypatch.setattr(workload, "CALIBRATION_SHOTS", 1)

    @property
    def jobs(self):
        files = sorted(self.folder.glob("*.json"), key=lambda path: path.stat().st_mtime_ns)
        return [json.loads(path.read_text()) for path in files]

    def _send(self, adapter, request):
        """Answer a request, and repeat it as the adapter's own policy says, without the waits."""
        retry = adapter.max_retries
        while True:
            status, body, headers = self._answer(request)
            raw = HTTPResponse(
                io.BytesIO((body if isinstance(body, str) else json.dumps(body)).encode()),
                {"Content-Type": "application/json"} | headers,
                status,
                preload_content=False,
            )
            if not retry.is_retry(request.method, status, "Retry-After" in headers):
                return adapter.build_response(request, raw)
            try:
                retry = retry.increment(request.method, request.url, raw)
            except MaxRetryError as error:
                if not retry.raise_on_status:
                    return adapter.build_response(request, raw)
                raise requests.exceptions.RetryError(error, request=request) from error

    def _answer(self, request):
        line = f"{request.method} {urlsplit(request.url).path}"
        (endpoint,) = (name for route, name in _ROUTES.items() if re.fullmatch(route, line))
        self.requests.append(endpoint)
        for fault in self.faults:
            if fault.endpoint == endpoint and fault.times:
                fault.after -= 1
                if fault.after < 0:
                    fault.times -= 1
                    if fault.served:
                        getattr(self, endpoint)(request)
                    return fault.status, _error(f"Reason {fault.status}"), fault.headers
        try:
            return 200, getattr(self, endpoint)(request), {}
        except NotFoundError:
            return 404, _error("Not found"), {}

    def access_token(self, request):
        parts = {"alg": "none"}, {"iat": 2 * 10**9, "exp": 4 * 10**9}, "signature"
        encoded = (base64.urlsafe_b64encode(json.dumps(each).encode()) for each in parts)
        return {"access_token": b".".join(encoded).decode().replace("=", "")}

    def list_instances(self, request):
        shared = {"service_plan_unique_id": "plan", "tags": [], "doc": {"extensions": {"a": 1}}}
        return {"items": [shared | {"crn": crn, "name": crn[-9:]} for crn in self.instances]}

    def catalog_entry(self, request):
        names = {"en": {"display_name": "open"}}
        return {"overview_ui": names, "metadata": {"pricing": {"type": "free"}}}

    def instance_usage(self, request):
        return {}

    def list_backends(self, request):
        return {"devices": [] if self.retired else [{"name": NAME}]}

    def backend_configuration(self, request):
        if self.retired:
            raise NotFoundError
        return _device_file(FakeManilaV2.conf_filename)

    def backend_properties(self, request):
        if self.retired:
            raise NotFoundError
        properties = json.loads(json.dumps(self.properties))
        for gate in properties.get("gates", []):
            if sorted(gate["qubits"]) in self.dead:
                gate["parameters"][0]["value"] = 1
        return properties

    def backend_status(self, request):
        return {"state": True, "status": "active"}

    def create_job(self, request):
        fate, sent = self.fates.pop(0) if self.fates else "Completed", json.loads(request.body)
        job = sent | {
            "id": uuid.uuid4().hex,
            "instance": request.headers["Service-CRN"],
            "program": {"id": sent["program_id"]},
            "state": _STATES.get(fate, {"status": fate}),
        }
        (self.folder / f"{job['id']}.json").write_text(json.dumps(job))
        return {"id": job["id"], "backend": job["backend"]}

    def _jobs_of_instance(self, request):
        return [job for job in self.jobs if job["instance"] == request.headers["Service-CRN"]]

    def _job(self, request):
        for job in self._jobs_of_instance(request):
            if job["id"] in request.url:
                return job | ({"state": {"status": "Queued"}} if self.stalled else {})
        raise NotFoundError

    def list_jobs(self, request):
        tags = set(parse_qs(urlsplit(request.url).query)["tags"])
        listed = [] if self.unlisted else self._jobs_of_instance(request)
        found = [job | {"params": {}} for job in listed if tags <= set(job["tags"])]
        return {"jobs": found, "count": len(found)}

    def job_details(self, request):
        return self._job(request) | {"params": {}}

    def job_metrics(self, request):
        self._job(request)
        times = {"created": "2026-01-01T00:00:00Z", "finished": "2026-01-01T00:01:30.5Z"}
        usage = {"status": "complete", "value": 0.05, "unit": "resource_units"}
        if not self.billed:
            usage |= {"status": "pending", "qpu_charge_time_seconds": 0}
        elif self.charge is not None:
            usage["qpu_charge_time_seconds"] = self.charge
        return {"timestamps": times, "usage": usage}

    def job_results(self, request):
        job = self._job(request)
        if job["state"]["status"] != "Completed":
            return ""
        options = SimulatorOptions(seed_simulator=1)
        items = [
            schema.QuantumProgramResultItemModel(
                results={name: CompressedTensorModel.from_numpy(a) for name, a in item.items()},
                metadata=schema.ItemMetadataModel(),
            )
            for item in run_quantum_program(AerSimulator(), program_of(job), options)
        ]
        sent = job["params"]["quantum_program"]
        return schema.QuantumProgramResultModel(
            data=items,
            metadata=schema.MetadataModel(chunk_timing=[]),
            passthrough_data=sent["passthrough_data"],
            semantic_role=sent["semantic_role"],
        ).model_dump_json()


def program_of(job):
    """Return the circuits of one of ``StandIn.jobs``, as the client's ``QuantumProgram``."""
    converter = QUANTUM_PROGRAM_PARAMS_CONVERTERS[job["params"]["schema_version"]]
    program, _ = converter.decoder(converter.model.model_validate(job["params"]))
    for item in program.items:
        if hasattr(item, "samplex"):
            item.samplex.finalize()
    return program


def _device_file(file):
    return json.loads(Path(FakeManilaV2.dirname, file).read_text()) | {"backend_name": NAME}


def _error(message):
    return {"errors": [{"message": message, "code": 1234}]}


def _no_network(*arguments, **options):
    raise AssertionError("A test tried to use the network.")
