"""Write a layer's trained circuits as OpenQASM 3 or QPY."""

import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Parameter
from torch import Tensor

from qphead.backends.atomic_write import write_atomically
from qphead.backends.gate_level.settings import measured_groups
from qphead.backends.protocols import LayerLike, check_layer, layer_rows
from qphead.circuits import MeasurementGroup, Outcomes
from qphead.circuits.io.qasm3_export import GATES, to_qasm3
from qphead.circuits.io.qpy_files import to_qpy
from qphead.circuits.rewrite.translation import in_basis

_FILE_NAME = re.compile(r"head\d+_setting\d+\.qasm")
_SIGNATURE = "// Written by qphead. A later export removes it while it matches the checksum "


def trained_circuits(layer: LayerLike, x: Tensor | None = None) -> list[QuantumCircuit]:
    """Return a measured circuit for each head and measurement setting, with its weights bound.

    Bit q is read from qubit q. ``metadata`` has the head, the basis, and the terms: each adds
    ``coefficient`` times the mean parity of its ``bits`` to the layer's output ``output``. For
    probabilities it has ``probabilities`` in place of the terms: outcome k of its ``bits``, lowest
    first, counts for output ``start + k``, or for ``start + outputs[k]`` if that list is there.

    Args:
        layer: A ``QuantumLayer``.
        x: One sample, ``(in_features,)``, to bind too. Without it the inputs stay parameters,
            named so that they sort in the order of ``layer.definition.input_values``.
    """
    check_layer(layer)
    head = layer.definition
    sample = layer.weight.new_zeros(layer.num_heads * head.num_features) if x is None else x
    features, weights, _ = layer_rows(layer, sample)
    if len(features) != layer.num_heads:
        raise ValueError(f"A circuit holds one sample, but x has shape {tuple(sample.shape)}.")
    if not (features.isfinite().all() and weights.isfinite().all()):
        raise ValueError("The sample and the layer's weights must be finite, but one value is not.")
    count = len(head.input_params)
    free = [Parameter(f"x_{index:0{len(str(count))}}") for index in range(count)]
    parameters, circuits = (*head.input_params, *head.weight_params), []
    for index, own in enumerate(weights.tolist()):
        inputs = free if x is None else head.input_values(features[index]).tolist()
        bound = head.circuit.assign_parameters(dict(zip(parameters, inputs + own, strict=True)))
        for setting, group in enumerate(measured_groups(head.observables)):
            circuit = in_basis(bound.compose(group.rotation()), GATES)
            circuit.add_register(ClassicalRegister(head.num_qubits, "bits"))
            circuit.measure(circuit.qubits, circuit.clbits)
            circuit.name, circuit.global_phase = f"head{index}_setting{setting}", 0
            if x is None:
                # An input that no gate uses keeps its place, or the later ones would move up.
                circuit.global_phase = sum(p - p for p in set(free).difference(circuit.parameters))
            start = index * len(head.observables)
            decoding = _decoding(group, head.observables.probabilities, start)
            circuit.metadata = {"head": index, "basis": group.basis, **decoding}
            circuits.append(circuit)
    return circuits


def _decoding(group: MeasurementGroup, outcomes: Outcomes | None, start: int) -> dict[str, Any]:
    """Return the metadata that maps a circuit's bits to the outputs from ``start`` on."""
    if outcomes is None:
        terms = [
            {"output": start + output, "coefficient": value, "bits": qubits}
            for _, qubits, output, value in group.terms()
        ]
        return {"terms": terms}
    table = {"bits": list(outcomes.qubits), "start": start}
    if not np.array_equal(outcomes.outputs, np.arange(len(outcomes.outputs))):
        table["outputs"] = outcomes.outputs.tolist()
    return {"probabilities": table}


def export(layer: LayerLike, out: str | Path, x: Tensor | None = None) -> list[Path]:
    """Write ``trained_circuits(layer, x)`` to the folder ``out``, and return the files.

    Each circuit gets an OpenQASM 3 file, with its terms as comments. ``heads.qpy`` holds all.
    The other OpenQASM files of an earlier export are removed, unless they were edited.
    """
    circuits = trained_circuits(layer, x)
    files = {f"{each.name}.qasm": _qasm(each).encode() for each in circuits}
    files["heads.qpy"] = to_qpy(circuits)
    out = Path(out).expanduser()
    out.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_atomically(out / name, content)
    for path in list(out.iterdir()):
        if path.name not in files and _is_unedited_export(path):
            path.unlink()
    return [out / name for name in files]


def _qasm(circuit: QuantumCircuit) -> str:
    comments = [
        f"// output {term['output']} += {term['coefficient']} * parity of bits {term['bits']}\n"
        for term in circuit.metadata.get("terms", ())
    ]
    if table := circuit.metadata.get("probabilities"):
        offset = f"{table['outputs']}[k]" if "outputs" in table else "k"
        comments.append(
            f"// output {table['start']} + {offset} += probability that bits {table['bits']}, "
            "lowest first, read k\n"
        )
    text = to_qasm3(circuit) + "".join(comments)
    return f"{text}{_SIGNATURE}{_checksum(circuit.name, text)}\n"


def _is_unedited_export(path: Path) -> bool:
    if not _FILE_NAME.fullmatch(path.name) or path.is_symlink() or not path.is_file():
        return False
    text, _, checksum = path.read_text("utf-8-sig", "replace").rpartition(_SIGNATURE)
    return checksum.strip() == _checksum(path.stem, text)


def _checksum(name: str, text: str) -> str:
    """Hash the text, but for white space, and the name, so that a renamed copy is never removed."""
    return hashlib.sha256(" ".join([name, *text.split()]).encode()).hexdigest()[:16]
