from contextlib import nullcontext

import pytest

from qphead.backends.exact import without_kernels


@pytest.fixture(scope="module", params=["kernels", "torch"])
def executor(request):
    """Run on the kernels as usual, and then on the PyTorch executor, as a GPU would."""
    with without_kernels() if request.param == "torch" else nullcontext():
        yield request.param
