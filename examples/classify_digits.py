"""Put QPHead on an ordinary classifier: scikit-learn's 8 × 8 handwritten digits."""

import torch
from sklearn.datasets import load_digits
from torch import nn

from qphead import QPHead

torch.manual_seed(0)
pixels, digits = map(torch.tensor, load_digits(return_X_y=True))
pixels = pixels.float() / 16
train, test = torch.randperm(len(digits)).split([1400, 397])

model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), QPHead(64, num_classes=10))
optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)
for _ in range(20):
    for batch in train[torch.randperm(len(train))].split(64):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(pixels[batch]), digits[batch]).backward()
        optimiser.step()

with torch.inference_mode():
    right = model(pixels[test]).argmax(dim=1) == digits[test]
print(f"Accuracy on {len(test)} held-out digits: {right.float().mean():.3f}")
