"""Train a small scene-graph model with the quantum head on synthetic scenes, and draw a graph."""

from tempfile import TemporaryDirectory

import qphead
from qphead.experiments import configure, evaluate, train
from sgg_backbone import synthetic_dataset

data = synthetic_dataset(300)  # For your own data, use sgg_backbone.load_dataset(path).
with TemporaryDirectory() as run:
    train(data, run, configure({"training.epochs": 15, "training.validations": 2}))
    model = qphead.load(run)

result = evaluate(model, data)
print(f"Synthetic test scenes: R@100 {result['R@100']:.3f}, mR@100 {result['mR@100']:.3f}")

scene = data.split("test")[0]
graph = model.named(model.predict(boxes=scene.boxes, labels=scene.labels), top_k=5)
for relation in graph.to_dict()["relations"]:
    print("{score:.2f}  {subject} {predicate} {object}".format(**relation))
graph.draw().savefig("scene-graph.png")
print("The picture is in scene-graph.png.")
