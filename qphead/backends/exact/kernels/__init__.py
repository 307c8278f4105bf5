"""The executor for CPUs: fused Numba kernels, with vector instructions and threads."""
