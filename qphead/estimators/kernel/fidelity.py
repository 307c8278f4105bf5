"""``FidelityKernel``: the Gram matrix of a feature map, for scikit-learn and for PyTorch."""

from contextlib import nullcontext
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from sklearn.utils import check_array
from torch import Tensor, nn

from qphead import backends
from qphead.arguments import checked_seed
from qphead.backends import Backend, BackendLike, ExactBackend, resolve_backend
from qphead.circuits import ParametersLike
from qphead.estimators.kernel.feature_map import as_layer
from qphead.estimators.kernel.gram import StateGram
from qphead.layer import QuantumLayer
from qphead.module_copies import shallow_copy

if TYPE_CHECKING:
    from qphead.estimators.kernel.overlaps import OverlapGram

Points = Tensor | ArrayLike


class FidelityKernel(nn.Module):
    """K(x, y) = |⟨ψ(x)|ψ(y)⟩|², where ψ(x) is the state that the feature map prepares.

    Pass it as scikit-learn's ``kernel``, or as the ``quantum_kernel`` of Qiskit's ``QSVC``. Called
    with tensors, it is differentiable in the points and in the feature map's weights.

    Args:
        feature_map: A unitary circuit, or a ``QuantumLayer``, whose weights the kernel shares. A
            layer's heads together hold a product state, so their fidelities multiply.
        inputs: The circuit's parameters that take the features, in order; by default, all. Its
            other parameters are trainable weights.
        backend: Where the circuits run; by default the layer's backend, or else ``"exact"``.
        shots: Samples for each pair of points; by default, the backend's own.
        seed: Fixes a circuit's initial weights, and the shot noise.
        enforce_psd: Whether a sampled or noisy matrix of points with themselves is replaced by the
            nearest positive semidefinite one. An exact matrix already is so.

    Attributes:
        layer: The feature map as a layer, which holds the weights.
        num_features: The features of one point.
    """

    def __init__(
        self,
        feature_map: QuantumCircuit | QuantumLayer,
        inputs: ParametersLike = None,
        *,
        backend: BackendLike | None = None,
        shots: int | EllipsisType | None = ...,
        seed: int | None = None,
        enforce_psd: bool = True,
    ) -> None:
        super().__init__()
        self.layer = layer = as_layer(feature_map, inputs, seed)
        self.num_features, self.enforce_psd = layer.in_features, enforce_psd
        chosen = resolve_backend(layer.backend if backend is None else backend, shots=shots)
        self._run_on(chosen, layer.seed if seed is None else seed)

    def with_backend(
        self,
        backend: BackendLike,
        shots: int | EllipsisType | None = ...,
        seed: int | None = None,
        **options: Any,
    ) -> Self:
        """Return a kernel that shares this one's weights, and runs on ``backend``.

        The arguments are those of ``QuantumLayer.with_backend``.
        """
        kernel = shallow_copy(self)
        chosen = resolve_backend(backend, shots=shots, **options)
        kernel._run_on(chosen, self.seed if seed is None else seed)
        return kernel

    def _run_on(self, backend: Backend, seed: int | None) -> None:
        self.backend, self.seed = backend, checked_seed(seed)
        head = self.layer.definition
        self._gram: StateGram | OverlapGram
        if isinstance(backend, ExactBackend) and backend.noise_model is None:
            self._gram = StateGram(head, backend.shots, self.seed)
        else:
            # Aer and IBM's client take a second and 100 MB to import.
            from qphead.estimators.kernel import overlaps

            self._gram = overlaps.OverlapGram(head, self.layer.num_heads, backend, self.seed)

    @property
    def weight(self) -> Tensor:
        """The feature map's weights, as ``layer.weight`` has them."""
        return self.layer.weight

    def forward(self, x: Points, y: Points | None = None) -> Any:
        """Return the Gram matrix ``(N, M)`` of ``x``, ``(N, F)``, and ``y``, ``(M, F)``.

        ``y`` defaults to ``x``. A single point ``(F,)`` has no axis in the result, so two give a
        number. If either argument is a tensor the result is one, on its device and in its dtype,
        or in float32 if that is more precise. Otherwise it is a float64 array.
        """
        if isinstance(x, Tensor) or isinstance(y, Tensor):
            return self._of_points(*self._arguments(x, y))
        if self._is_one_pair(x, y):
            return self._of_pair(x, y)
        with torch.no_grad():
            gram = self._of_points(*self._arguments(x, y)).numpy()
        _check_finite(gram.sum())
        return gram[()]

    def evaluate(self, x_vec: Any, y_vec: Any = None) -> np.ndarray:
        """Return the Gram matrix as a float64 array of two axes, as Qiskit's kernels do."""
        x, y = (
            e.detach().cpu().double().numpy() if torch.is_tensor(e) else e for e in (x_vec, y_vec)
        )
        counts = [len(e) if np.ndim(e) == 2 else 1 for e in (x, x if y is None else y)]
        return np.reshape(self(x, y), counts)

    def plan(self, x: Points, y: Points | None = None) -> "backends.Plan":
        """Return the circuits, jobs and QPU seconds that ``self(x, y)`` takes on its device."""
        if isinstance(self._gram, StateGram) or not self._gram.on_device:
            raise ValueError(
                f"This needs a kernel on a device, but it is on {type(self.backend).__name__}. "
                'Use kernel.with_backend("fake_fez"), or the name of a real device.'
            )
        with torch.no_grad():
            return self._gram.plan(*self._by_head(*self._arguments(x, y))[:2])

    def _arguments(self, x: Points, y: Points | None) -> tuple[Tensor, Tensor]:
        """Return both sets of points, checked, as tensors of the precision to compute in."""
        y = x if y is None else y
        if hasattr(x, "columns") and hasattr(y, "columns") and list(x.columns) != list(y.columns):
            raise ValueError(
                f"Both data frames need the same columns in the same order, but they have "
                f"{list(x.columns)} and {list(y.columns)}."
            )
        dtype, device = torch.float64, torch.device("cpu")
        if tensors := [each for each in (x, y) if isinstance(each, Tensor)]:
            kinds = [(e if e.is_floating_point() else self.weight).dtype for e in tensors]
            dtype = torch.float64 if torch.float64 in kinds else torch.float32
            device = tensors[0].device
        left = self._checked("x", x).to(device, dtype)
        return left, left if y is x else self._checked("y", y).to(device, dtype)

    def _checked(self, name: str, points: Points) -> Tensor:
        if not isinstance(points, Tensor):
            array = check_array(
                points, ensure_2d=False, allow_nd=True, ensure_min_samples=0, input_name=name
            )
            points = torch.from_numpy(array.astype(np.float64))
        if points.ndim > 2 or points.shape[-1:] != (self.num_features,) or points.is_complex():
            raise ValueError(
                f"The feature map takes {self.num_features} real features, so {name} needs shape "
                f"(points, {self.num_features}), but it has {tuple(points.shape)} and dtype "
                f"{points.dtype}. If only some of a circuit's parameters are features, name them "
                "with inputs=."
            )
        return points

    def _by_head(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        """Return what the circuits take: ``(points, heads, F)`` for each, and ``(heads, W)``.

        A ``y`` that repeats ``x`` gives ``None``.
        """
        shape = -1, self.layer.num_heads, self.layer.definition.num_features
        apart = torch.is_grad_enabled() and (x.requires_grad or y.requires_grad)
        same = y is x or (not apart and torch.equal(x, y))
        left, weight = self.layer.circuit_arguments(torch.atleast_2d(x))
        right = (
            None if same else self.layer.circuit_arguments(torch.atleast_2d(y))[0].reshape(shape)
        )
        return left.reshape(shape), right, self._by_row(weight.to(x))

    def _by_row(self, weight: Tensor) -> Tensor:
        heads = self.layer.num_heads
        # Without this, the matrix of a circuit with no weights would ask for a gradient too.
        weight = weight if len(weight) else weight.detach()
        return weight.reshape(heads, len(weight) // heads)

    def _of_points(self, x: Tensor, y: Tensor) -> Tensor:
        shape, overlaps = x.shape[:-1] + y.shape[:-1], not isinstance(self._gram, StateGram)
        if 0 in shape:
            return x.new_zeros(shape)
        if not shape and self._gram.on_device:
            raise ValueError(
                "On a device, a Gram matrix is one piece of work, but the kernel was called on a "
                "single pair of points, as KernelRidge and KernelPCA do for every pair. Give them "
                'kernel="precomputed" and kernel(x, y). For just one pair, pass x[None], y[None].'
            )
        left, right, weights = self._by_head(x, y)
        autocast = torch.is_autocast_enabled(x.device.type)
        with torch.autocast(x.device.type, enabled=False) if autocast else nullcontext():
            gram = self._gram(left, right, weights)
            if right is None and self.enforce_psd and (overlaps or self.backend.shots):
                gram = _nearest_psd(gram)
        return gram.reshape(shape)

    def _is_one_pair(self, x: object, y: object) -> bool:
        """Whether this is one of the many calls of ``pairwise_kernels``, and states can serve."""
        is_plain = isinstance(self._gram, StateGram) and not self.layer.changes_arguments
        return is_plain and all(
            isinstance(e, np.ndarray) and e.shape == (self.num_features,) and e.dtype.kind in "fiu"
            for e in (x, y)
        )

    def _of_pair(self, x: Any, y: Any) -> float:
        assert isinstance(self._gram, StateGram)
        x, y = (each.astype(np.float64).reshape(self.layer.num_heads, -1) for each in (x, y))
        value = self._gram.pair(x, y, self._by_row(self.weight.detach().to("cpu", torch.float64)))
        _check_finite(value)
        return np.float64(value)

    def extra_repr(self) -> str:
        return f"backend={self.backend}"


def _check_finite(total: float) -> None:
    if not np.isfinite(total):
        raise ValueError(
            "The features and the feature map's angles must be finite, but some are NaN or "
            "infinite. Look at the data, the weights, and functions such as arcsin."
        )


def _nearest_psd(gram: Tensor) -> Tensor:
    """Take out the negative eigenvalues. The gradient passes through unchanged."""
    if not gram.isfinite().all():
        return gram
    values, vectors = torch.linalg.eigh(gram.detach().double())
    negative = vectors[:, values < 0] * values[values < 0].neg().sqrt()
    correction = negative @ negative.T
    return gram + ((correction + correction.T) / 2).to(gram.dtype)
