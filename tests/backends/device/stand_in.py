"""IBM's service, played on this computer.

Only the client's lowest layer, ``RuntimeClient``, is replaced. The service, backend, Sampler and
job classes, and the encoding of programs and results, are the installed client's own. Jobs are
kept in files, so they outlive a killed process.
"""

import json
import socket
import uuid
from pathlib import Path

from ibm_quantum_schemas.common import CompressedTensorModel
from ibm_quantum_schemas.executor import version_2_0 as schema
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import qiskit_runtime_service
from qiskit_ibm_runtime.accounts import account, management
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_ibm_runtime.fake_provider.executor.run_quantum_program import run_quantum_program
from qiskit_ibm_runtime.options_models.simulator import SimulatorOptions
from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS

from qphead.backends.device import tracking

NAME = "ibm_stand_in"
TOKEN = "a-token-that-must-never-be-stored"
INSTANCE = "crn:v1:bluemix:public:quantum-computing:us-east:a/account:instance::"


class StandIn:
    """A noiseless five-qubit device, and the calls of ``RuntimeClient`` that reach it.

    Attributes:
        fates: The final state of each next job; after these, "Completed".
        stalled: While true, every job is queued.
        unlisted: While true, no job is found by its tag.
        charge: The QPU seconds that each job is said to have taken.
        billed: While false, that figure is still being worked out.
        dead: Couplers that are reported dead.
    """

    _instance = INSTANCE

    def __init__(self, folder, monkeypatch):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.fates, self.stalled, self.unlisted, self.charge, self.dead = [], False, False, 1, []
        self.connections, self.billed = 0, True
        instance = {
            "crn": INSTANCE,
            "name": "x",
            "plan": "open",
            "tags": [],
            "pricing_type": "free",
        }
        monkeypatch.setattr(socket, "socket", _no_network)
        monkeypatch.setattr(socket, "getaddrinfo", _no_network)
        monkeypatch.setattr(qiskit_runtime_service, "RuntimeClient", self._connect)
        monkeypatch.setattr(account.Account, "list_instances", lambda _: [instance])
        saved = str(self.folder / "accounts")
        monkeypatch.setattr(management, "_DEFAULT_ACCOUNT_CONFIG_JSON_FILE", saved)
        monkeypatch.setenv("QISKIT_IBM_TOKEN", TOKEN)
        monkeypatch.setenv("QISKIT_IBM_INSTANCE", INSTANCE)
        monkeypatch.setenv("QPHEAD_JOBS", str(self.folder / "layer-jobs"))
        monkeypatch.setattr(tracking, "POLL_SECONDS", 0.01)
        monkeypatch.setattr(tracking, "GRACE_SECONDS", 0.0)

    def _connect(self, parameters):
        self.connections += 1
        return self

    @property
    def jobs(self):
        files = sorted(self.folder.glob("*.json"), key=lambda path: path.stat().st_mtime_ns)
        return [json.loads(path.read_text()) for path in files]

    def list_backends(self, include_mocks=False):
        return [{"name": NAME}]

    def backend_configuration(self, backend_name):
        return self._data(FakeManilaV2.conf_filename)

    def backend_properties(self, backend_name, datetime=None, calibration_id=None):
        properties = self._data(FakeManilaV2.props_filename)
        for gate in properties["gates"]:
            if sorted(gate["qubits"]) in self.dead:
                gate["parameters"][0]["value"] = 1
        return properties

    def _data(self, file):
        return json.loads(Path(FakeManilaV2.dirname, file).read_text()) | {"backend_name": NAME}

    def backend_status(self, backend_name):
        status = {"operational": True, "pending_jobs": 0, "status_msg": "active"}
        return status | {"backend_name": NAME, "backend_version": "1"}

    def cloud_usage(self):
        return {}

    def program_run(self, program_id, backend_name, params, job_tags, max_execution_time, **_):
        job = {
            "id": uuid.uuid4().hex,
            "backend": backend_name,
            "program": {"id": program_id},
            "tags": job_tags,
            "cost": max_execution_time,
            "params": params,
            "state": {"status": self.fates.pop(0) if self.fates else "Completed"},
        }
        if job["state"]["status"] == "Failed":
            job["state"] |= {"reason": "Temporary Internal Error", "reason_code": 9707}
        (self.folder / f"{job['id']}.json").write_text(json.dumps(job))
        return {"id": job["id"], "backend": backend_name}

    def job_get(self, job_id, exclude_params=True):
        file = self.folder / f"{job_id}.json"
        if not file.exists():
            raise RequestsApiError("404 Client Error: Not Found", 404)
        return json.loads(file.read_text()) | (
            {"state": {"status": "Queued"}} if self.stalled else {}
        )

    def jobs_get(self, job_tags, **_):
        found = [
            job for job in self.jobs if set(job_tags) <= set(job["tags"]) and not self.unlisted
        ]
        return {"jobs": found, "count": len(found)}

    def job_metadata(self, job_id):
        times = {"created": "2026-01-01T00:00:00Z", "finished": "2026-01-01T00:01:30.5Z"}
        usage = {"status": "complete", "qpu_charge_time_seconds": self.charge}
        if not self.billed:
            usage = {"status": "pending", "qpu_charge_time_seconds": 0}
        return {"timestamps": times, "usage": usage}

    def job_results(self, job_id):
        job = self.job_get(job_id)
        if job["state"]["status"] != "Completed":
            return ""
        converter = QUANTUM_PROGRAM_PARAMS_CONVERTERS[job["params"]["schema_version"]]
        params = converter.model.model_validate(job["params"])
        program, _ = converter.decoder(params)
        result = run_quantum_program(AerSimulator(), program, SimulatorOptions(seed_simulator=1))
        items = [
            schema.QuantumProgramResultItemModel(
                results={name: CompressedTensorModel.from_numpy(a) for name, a in item.items()},
                metadata=schema.ItemMetadataModel(),
            )
            for item in result
        ]
        return schema.QuantumProgramResultModel(
            data=items,
            metadata=schema.MetadataModel(chunk_timing=[]),
            passthrough_data=params.quantum_program.passthrough_data,
            semantic_role=params.quantum_program.semantic_role,
        ).model_dump_json()


def _no_network(*arguments, **options):
    raise AssertionError("A test tried to use the network.")
