import inspect
import textwrap

import numpy as np
from torch import Tensor, nn

from sgg_backbone import Backbone, Batch, synthetic_dataset
from sgg_backbone.inference import predict_logits
from sgg_backbone.nn.seeds import seeded
from sgg_backbone.training import Recipe, Trainer


def test_the_subclass_in_the_docstring_trains_and_predicts():
    example = inspect.getdoc(Backbone).split("::\n")[1].split("\nThe first axis")[0]
    names = {"Backbone": Backbone, "Batch": Batch, "Tensor": Tensor, "nn": nn}
    exec(textwrap.dedent(example), names)
    data = synthetic_dataset(60)
    classes, predicates = len(data.vocabulary.classes), data.vocabulary.num_predicates
    with seeded(0):
        model = names["LabelsAndBoxes"](nn.Linear(64, predicates + 1), classes)
    trainer = Trainer(model, data.split("train"), Recipe(steps=40), num_predicates=predicates)
    losses = list(trainer.train_until(trainer.total_steps))
    assert np.mean(losses[-4:]) < 0.7 * losses[0]
    first = next(predict_logits(model, data.split("test")))
    count = len(first.boxes)
    assert first.predicate_scores.shape == (count * (count - 1), predicates + 1)
