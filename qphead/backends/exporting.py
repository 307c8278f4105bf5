"""Write a layer's trained circuits as OpenQASM 3 or QPY."""

from pathlib import Path

from qiskit import ClassicalRegister, QuantumCircuit, qasm3
from qiskit.circuit import Parameter
from torch import Tensor

from qphead.backends.files import write_whole
from qphead.backends.layers import LayerLike, check_layer, layer_rows
from qphead.backends.translation import in_basis
from qphead.circuits.qpy_files import to_qpy

# All are in OpenQASM's stdgates.inc, so no file needs a gate definition.
_GATES = ["rx", "ry", "rz", "p", "x", "y", "z", "h", "s", "sdg", "sx", "cx", "cz", "swap"]


def trained_circuits(layer: LayerLike, x: Tensor | None = None) -> list[QuantumCircuit]:
    """Return a measured circuit for each head and measurement setting, with its weights bound.

    Bit q is read from qubit q. ``metadata`` has the head, the basis, and the terms: each adds
    ``coefficient`` times the mean parity of its ``bits`` to the layer's output ``output``.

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
    count = len(head.input_params)
    free = [Parameter(f"x_{index:0{len(str(count))}}") for index in range(count)]
    parameters, circuits = (*head.input_params, *head.weight_params), []
    for index, own in enumerate(weights.tolist()):
        inputs = free if x is None else head.input_values(features[index]).tolist()
        bound = head.circuit.assign_parameters(dict(zip(parameters, inputs + own, strict=True)))
        for setting, group in enumerate(head.observables.groups):
            circuit = in_basis(bound.compose(group.rotation()), _GATES)
            circuit.add_register(ClassicalRegister(head.num_qubits, "bits"))
            circuit.measure(circuit.qubits, circuit.clbits)
            circuit.name, circuit.global_phase = f"head{index}_setting{setting}", 0
            terms = [
                {
                    "output": index * len(head.observables) + output,
                    "coefficient": value,
                    "bits": [bit for bit in range(head.num_qubits) if mask >> bit & 1],
                }
                for mask, output, value in zip(
                    group.masks, group.outputs, group.coefficients, strict=True
                )
            ]
            circuit.metadata = {"head": index, "basis": group.basis, "terms": terms}
            circuits.append(circuit)
    return circuits


def export(layer: LayerLike, out: str | Path, x: Tensor | None = None) -> list[Path]:
    """Write ``trained_circuits(layer, x)`` to the folder ``out``, and return the files.

    Each circuit gets an OpenQASM 3 file, with its terms as comments. ``heads.qpy`` holds all.
    """
    circuits = trained_circuits(layer, x)
    files = {f"{each.name}.qasm": _qasm(each).encode() for each in circuits}
    files["heads.qpy"] = to_qpy(circuits)
    out = Path(out).expanduser()
    out.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_whole(out / name, content)
    return [out / name for name in files]


def _qasm(circuit: QuantumCircuit) -> str:
    comments = [
        f"// output {term['output']} += {term['coefficient']} * parity of bits {term['bits']}\n"
        for term in circuit.metadata["terms"]
    ]
    return qasm3.dumps(circuit, disable_constants=True) + "".join(comments)
