"""The memory of a simulation."""

from functools import cache

import psutil
import torch

# The adjoint method holds a state and its dual, before and after a step, plus indices and squares.
_WORKING_STATES = 8


@cache
def system_bytes() -> int:
    """Return the computer's memory. Asking the system takes as long as a small simulation."""
    return psutil.virtual_memory().total


def check_fits(
    num_qubits: int,
    num_states: int,
    dtype: torch.dtype,
    device: torch.device,
    advice: str = "Use fewer qubits, heads or samples, or a device backend.",
) -> None:
    """Raise ``MemoryError`` unless ``num_states`` states can be evolved together on ``device``."""
    needed, total = _bytes(num_qubits, num_states, dtype, device)
    if needed > total:
        size = f"{needed / 2**30:,.1f} GiB" if needed < 2**60 else f"2^{needed.bit_length() - 1} B"
        raise MemoryError(
            f"Simulating {num_qubits} qubits, {num_states:,} at a time, needs about {size} of "
            f"memory, but the {device.type} has {total / 2**30:,.1f} GiB. {advice}"
        )


def fits(num_qubits: int, num_states: int, dtype: torch.dtype, device: torch.device) -> bool:
    """Return whether ``check_fits`` would pass."""
    needed, total = _bytes(num_qubits, num_states, dtype, device)
    return needed <= total


def _bytes(
    num_qubits: int, num_states: int, dtype: torch.dtype, device: torch.device
) -> tuple[int, int]:
    needed = _WORKING_STATES * num_states * 2 * dtype.itemsize << num_qubits
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
    else:
        total = system_bytes()
    return needed, total
