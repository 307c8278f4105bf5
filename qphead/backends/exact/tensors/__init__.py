"""The executor in PyTorch operations, for GPUs, ``torch.func`` and higher derivatives."""
