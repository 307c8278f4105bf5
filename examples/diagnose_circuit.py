"""Compare two ansätze, check one for a barren plateau, and save the plots as diagnostics.png."""

from matplotlib.figure import Figure
from qiskit.circuit.library import real_amplitudes

from qphead import diagnostics
from qphead.circuits import strongly_entangling_layers

figure = Figure(figsize=(13, 3.4), layout="constrained")
*histograms, plateau = figure.subplots(1, 3)

circuits = [real_amplitudes(4, reps=2), strongly_entangling_layers(4, 2)]
for circuit, ax in zip(circuits, histograms, strict=True):
    found = diagnostics.diagnose_circuit(circuit)
    print(f"{circuit.name}: KL {found.expressibility}, entropy {found.entropy} nats")
    diagnostics.plot_fidelities(found.expressibility, ax).set_xlabel(f"fidelity ({circuit.name})")

sizes = diagnostics.sweep(strongly_entangling_layers, [2, 4, 6], [6], num_samples=500)
print(f"Each added qubit multiplies the gradient variance by {sizes.decays[0]}")
diagnostics.plot_sweep(sizes, plateau)
figure.savefig("diagnostics.png")
