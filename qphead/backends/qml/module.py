"""The base class that makes a layer a ``TorchConnector``."""

from typing import Any

from qiskit_machine_learning.connectors import TorchConnector
from torch import nn


class _ReplaceableWeight:
    """Hides TorchConnector's read-only ``weight``, which pruning and DataParallel must replace."""

    def __get__(self, layer: nn.Module | None, owner: type) -> Any:
        return self if layer is None else layer.__getattr__("weight")


class ConnectorModule(TorchConnector):
    """A ``TorchConnector`` whose subclass supplies ``weight`` and ``neural_network``.

    Call ``nn.Module.__init__`` in place of the connector's, which registers the weights under two
    names: safetensors and ``load_state_dict(assign=True)`` cannot handle that.
    """

    weight: Any = _ReplaceableWeight()
    # Only TorchConnector's own methods read these, so a layer still works if it renames them.
    _weights: Any = property(lambda self: self.weight)
    _neural_network: Any = property(lambda self: self.neural_network)
    _sparse = False

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # A TorchConnector saves its weights under both names, and loads this one last.
        if prefix + "_weights" in state_dict:
            state_dict[prefix + "weight"] = state_dict.pop(prefix + "_weights")
        super()._load_from_state_dict(state_dict, prefix, *rest)
