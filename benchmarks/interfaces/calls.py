"""The Python entry points that no command covers, or whose command is mostly imports.

A case takes its size, does what is not to be timed, and returns the call. They use the run and
the data that the commands left.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from qiskit import qasm3
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from sklearn.datasets import make_classification

import qphead
import sgg_backbone as sgg
from qphead import QPHead, QuantumLayer, backends, diagnostics, estimators
from qphead.circuits import strongly_entangling_layers
from qphead.experiments import evaluate

Job = Callable[[], Any]


class Call(NamedTuple):
    prepare: Callable[[int], Job]
    usual: int
    unit: str


def _step(module: Any, rows: int) -> Job:
    x = torch.randn(rows, module.in_features, requires_grad=True)
    return lambda: module(x).sum().backward()


def _head(kind: Callable[..., torch.nn.Module]) -> Call:
    return Call(lambda rows: _step(kind(512, 51), rows), 1024, "rows")


def _layer_on(backend: Any, rows: int, backward: bool = True, **options: Any) -> Call:
    def prepare(rows: int) -> Job:
        layer = QuantumLayer(seed=0).with_backend(backend, **options)
        return _step(layer, rows) if backward else partial(layer, torch.randn(rows, 64))

    return Call(prepare, rows, "rows")


def _own_circuit(depth: int) -> Job:
    encoding = zz_feature_map(6)
    circuit = encoding.compose(real_amplitudes(6, reps=depth))
    return lambda: _step(QuantumLayer.from_circuit(circuit, encoding.parameters), 128)()


def _plan(rows: int) -> Job:
    return partial(backends.plan, QuantumLayer(backend="fake_fez"), torch.randn(rows, 64))


def _sampled(function: Callable[..., Any], samples: int) -> Call:
    circuit = strongly_entangling_layers(8, 4)
    return Call(lambda n: partial(function, circuit, num_samples=n), samples, "samples")


def _by_depth(function: Callable[..., Any]) -> Call:
    return Call(lambda depth: partial(function, efficient_su2(6, reps=depth)), 4, "layers")


def _read_circuits(depth: int) -> Job:
    file = Path(f"depth-{depth}.qasm")
    file.write_text(qasm3.dumps(efficient_su2(6, reps=depth)))
    return partial(diagnostics.read_circuits, file)


def _diagnose_layer(rows: int) -> Job:
    return partial(diagnostics.diagnose_layer, QuantumLayer(seed=0), torch.randn(rows, 64))


def _metric_tensor(rows: int) -> Job:
    return partial(diagnostics.metric_tensor, QuantumLayer(seed=0), torch.randn(rows, 64))


def _diagnose(rows: int) -> Job:
    return partial(diagnostics.diagnose, QPHead(20, 3, seed=0), torch.randn(rows, 20))


def _table(rows: int) -> tuple[np.ndarray, np.ndarray]:
    return make_classification(rows, 6, n_informative=4, random_state=0)


def _fit(kind: Callable[..., Any]) -> Call:
    return Call(lambda rows: partial(kind(random_state=0).fit, *_table(rows)), 1000, "rows")


def _gram_matrix(rows: int) -> Job:
    return partial(estimators.FidelityKernel(zz_feature_map(6)), _table(rows)[0])


def _compare(rows: int) -> Job:
    return partial(estimators.compare_controls, *_table(rows), repeats=1, progress=False)


def _sweep(samples: int) -> Job:
    sizes = [2, 4, 6], [1, 2]
    return partial(diagnostics.sweep, strongly_entangling_layers, *sizes, num_samples=samples)


def _profile(rows: int) -> Job:
    return partial(diagnostics.profile_forward, QPHead(512, 51), torch.randn(rows, 512))


def _evaluate(_: int) -> Job:
    return partial(evaluate, qphead.load("run"), sgg.load_dataset("data"))


def _scene(pairs: int) -> tuple[np.ndarray, np.ndarray]:
    random, count = np.random.default_rng(0), round(pairs**0.5)
    corners = random.uniform(0, 500, (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(50, 300, corners.shape)])
    return boxes, random.integers(1, 6, count)


def _predict(pairs: int) -> Job:
    return partial(qphead.load("run").predict, None, *_scene(pairs))


def _guess(pairs: int) -> sgg.Prediction:
    boxes, labels = _scene(pairs)
    ends = np.argwhere(~np.eye(len(boxes), dtype=bool))
    scores = np.random.default_rng(0).dirichlet(np.ones(51), len(ends))
    return sgg.Prediction(boxes, labels, np.ones(len(boxes)), ends, scores)


def _evaluator(pairs: int) -> Job:
    guess = _guess(pairs)
    truth = sgg.SceneGraph(guess.boxes, guess.labels, np.c_[guess.pairs[:20], np.arange(1, 21)])
    return partial(sgg.Evaluator(50).update, guess, truth)


def _draw(pairs: int) -> Job:
    names = sgg.Vocabulary.from_names(map(str, range(5)), map(str, range(50)))
    guess = _guess(pairs)
    return lambda: sgg.draw_scene_graph(guess, names).savefig("graph.png")


def _plausibility(triplets: int) -> Job:
    random, classes = np.random.default_rng(0), round((triplets / 20) ** 0.5)
    seen = random.integers(1, [classes + 1, 21, classes + 1], (triplets // 40, 3))
    counts = np.pad(np.unique(seen, axis=0), ((0, 0), (0, 1)), constant_values=1)
    vectors = random.normal(size=(classes + 1, 50)), random.normal(size=(21, 50))
    return partial(sgg.fit_triplet_plausibility, counts, *vectors)


CALLS = {
    "QuantumLayer": _layer_on("exact", 1024),
    "QuantumLayer, shots": _layer_on("exact", 1024, shots=1024),
    "QuantumLayer, noisy_fez": _layer_on("noisy_fez", 1024),
    "QuantumLayer, aer": _layer_on("aer", 2),
    "QuantumLayer, fake_fez, forward": _layer_on("fake_fez", 8, backward=False),
    "from_circuit, with a first step": Call(_own_circuit, 4, "layers"),
    "QPHead": _head(QPHead),
    "MLPHead": _head(qphead.MLPHead),
    "FrozenCircuitHead": _head(qphead.FrozenCircuitHead),
    "UnentangledHead": _head(qphead.UnentangledHead),
    "BottleneckHead": _head(qphead.BottleneckHead),
    "TwinHead": _head(qphead.TwinHead),
    "backends.plan": Call(_plan, 1000, "rows"),
    "backends.export": Call(
        lambda depth: partial(backends.export, QuantumLayer(4, depth), f"exported-{depth}"),
        2,
        "layers",
    ),
    "expressibility": _sampled(diagnostics.expressibility, 5000),
    "entanglement_entropy": _sampled(diagnostics.entanglement_entropy, 5000),
    "meyer_wallach": _sampled(diagnostics.meyer_wallach, 5000),
    "gradient_variance": _sampled(diagnostics.gradient_variance, 1000),
    "fisher_information": _by_depth(diagnostics.fisher_information),
    "inert_parameters": _by_depth(diagnostics.inert_parameters),
    "gate_counts": _by_depth(diagnostics.gate_counts),
    "device_cost": _by_depth(diagnostics.device_cost),
    "read_circuits": Call(_read_circuits, 4, "layers"),
    "with_free_angles": _by_depth(diagnostics.with_free_angles),
    "without_idle_qubits": _by_depth(diagnostics.without_idle_qubits),
    "diagnose_circuit": _by_depth(diagnostics.diagnose_circuit),
    "diagnose_layer": Call(_diagnose_layer, 5000, "rows"),
    "metric_tensor": Call(_metric_tensor, 1024, "rows"),
    "diagnose": Call(_diagnose, 1000, "rows"),
    "QPClassifier": _fit(estimators.QPClassifier),
    "QPRegressor": _fit(estimators.QPRegressor),
    "FidelityKernel": Call(_gram_matrix, 400, "rows"),
    "compare_controls": Call(_compare, 200, "rows"),
    "sweep": Call(_sweep, 1000, "samples"),
    "profile_forward": Call(_profile, 128, "rows"),
    "load_dataset": Call(lambda _: partial(sgg.load_dataset, "data"), 2000, "images"),
    "qphead.load": Call(lambda _: partial(qphead.load, "run"), 0, ""),
    "experiments.evaluate": Call(_evaluate, 400, "images"),
    "TrainedModel.predict": Call(_predict, 1000, "pairs"),
    "relational_nms": Call(lambda pairs: partial(sgg.relational_nms, _guess(pairs)), 1000, "pairs"),
    "Evaluator.update": Call(_evaluator, 1000, "pairs"),
    "draw_scene_graph": Call(_draw, 1000, "pairs"),
    "fit_triplet_plausibility": Call(_plausibility, 20_000, "triplets"),
}
