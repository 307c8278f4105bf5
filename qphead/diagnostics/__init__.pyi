from .ansatz import AnsatzDiagnosis, diagnose_circuit
from .circuit_files import read_circuits
from .measures.cost import (
    GateCounts,
    ParameterCounts,
    Profile,
    gate_counts,
    parameter_counts,
    profile_forward,
)
from .measures.device_cost import DeviceCost, device_cost
from .measures.entanglement import (
    Entropy,
    MeyerWallach,
    entanglement_entropy,
    meyer_wallach,
    page_entropy,
)
from .measures.fidelity import Divergence, Expressibility, expressibility
from .measures.fisher import FisherInformation, fisher_information
from .measures.gradients import (
    GradientVariance,
    InertParameters,
    gradient_variance,
    inert_parameters,
)
from .measures.metric import metric_tensor
from .plots import (
    plot_fidelities,
    plot_fisher_spectrum,
    plot_gradient_variance,
    plot_heads,
    plot_sweep,
)
from .report.main import diagnose
from .report.report import Report
from .standard_gates import with_free_angles, without_idle_qubits
from .sweeps import Sweep, sweep
from .trained import LayerDiagnosis, diagnose_layer

__all__ = [
    "AnsatzDiagnosis",
    "DeviceCost",
    "Divergence",
    "Entropy",
    "Expressibility",
    "FisherInformation",
    "GateCounts",
    "GradientVariance",
    "InertParameters",
    "LayerDiagnosis",
    "MeyerWallach",
    "ParameterCounts",
    "Profile",
    "Report",
    "Sweep",
    "device_cost",
    "diagnose",
    "diagnose_circuit",
    "diagnose_layer",
    "entanglement_entropy",
    "expressibility",
    "fisher_information",
    "gate_counts",
    "gradient_variance",
    "inert_parameters",
    "metric_tensor",
    "meyer_wallach",
    "page_entropy",
    "parameter_counts",
    "plot_fidelities",
    "plot_fisher_spectrum",
    "plot_gradient_variance",
    "plot_heads",
    "plot_sweep",
    "profile_forward",
    "read_circuits",
    "sweep",
    "with_free_angles",
    "without_idle_qubits",
]
