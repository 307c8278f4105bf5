import pytest

from qphead.backends.exact import Simulator
from qphead.backends.exact.tensors.executor import TorchExecutor
from qphead.backends.exact.tensors.linear import Place


@pytest.fixture(scope="module", params=["kernels", "torch"])
def executor(request):
    """Run on the kernels as usual, and then on the PyTorch executor, as a GPU would."""

    def on_torch(simulator, inputs):
        return simulator._constants(
            TorchExecutor, simulator.plan, Place(inputs.dtype, inputs.device)
        )

    with pytest.MonkeyPatch.context() as patch:
        if request.param == "torch":
            patch.setattr(Simulator, "executor", on_torch)
        yield request.param
