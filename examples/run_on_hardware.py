"""Train a small classifier, then run its circuits on a simulated IBM device.

For a real one, use ``head.with_backend("ibm_fez", max_qpu_seconds=30)``; nothing else changes.
"""

import tempfile

import torch
from torch.nn import functional

from qphead import QPHead, backends

torch.manual_seed(0)
labels = torch.arange(300) % 3
x = 2 * torch.randn(3, 8)[labels] + torch.randn(300, 8)
train, test = slice(0, 280), slice(280, None)

head = QPHead(in_features=8, num_classes=3, num_heads=1, seed=0)
optimizer = torch.optim.Adam(head.parameters(), lr=0.02)
# Both share the weights: first the exact backend, then the device's noise.
for model, steps in ((head, 60), (head.with_backend("noisy_fez"), 20)):
    for _ in range(steps):
        optimizer.zero_grad()
        functional.cross_entropy(model(x[train]), labels[train]).backward()
        optimizer.step()

layer = head.with_backend("fake_fez", shots=1024).layer
features = head.encode(x[test])
plan = backends.plan(layer, features)
print(plan.text_map())
print(f"{plan.executions:,} executions, about {plan.qpu_seconds:.0f} QPU seconds")

with tempfile.TemporaryDirectory() as folder:
    backends.submit(layer, features, out=folder)
    # This could be another process, on another day.
    result = backends.collect(folder)

for name, outputs in (
    ("exact", head.layer(features)),
    ("raw", result.raw),
    ("corrected", result.values),
):
    accuracy = (head.decode(outputs).argmax(1) == labels[test]).float().mean()
    error = (outputs - head.layer(features)).square().mean().sqrt()
    print(f"{name:>9}: accuracy {accuracy:.0%}, RMSE {error:.3f}")
