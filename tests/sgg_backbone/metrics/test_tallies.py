import numpy as np
import pytest
from scipy import sparse

from sgg_backbone import Evaluator, Prediction, synthetic_dataset
from sgg_backbone.metrics import PROTOCOLS
from sgg_backbone.metrics.tallies import bootstrap


def guess(truth, columns, rng):
    count = len(truth.boxes)
    pairs = np.argwhere(~np.eye(count, dtype=bool))
    scores = rng.random((len(pairs), columns))
    return Prediction(truth.boxes, truth.labels, np.ones(count), pairs, scores)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_resample_scores_as_an_evaluator_given_the_drawn_images(protocol):
    data, rng = synthetic_dataset(120), np.random.default_rng(0)
    predicates = data.vocabulary.num_predicates
    images = [(guess(t, predicates + 1, rng), t) for t in data.split("train") if len(t.relations)]
    evaluator = Evaluator(predicates, seen_triplets=[], ks=(2, 5), protocol=protocol)
    tallies = sparse.csr_array([evaluator.tallies_of([p], t).ravel() for p, t in images])

    drawn = bootstrap(tallies, (2, 5), protocol, resamples=3, seed=4)

    for index in np.random.default_rng(4).integers(len(images), size=(3, len(images)))[2]:
        evaluator.update(*images[index])
    # The drawn images must have each predicate that the whole has; the next test covers the rest.
    assert (evaluator.tally[-1] > 0).tolist() == (
        tallies.sum(axis=0)[-predicates - 2 :] > 0
    ).tolist()
    found = {"protocol": protocol} | {key: values[2] for key, values in drawn.items()}
    assert found == pytest.approx(evaluator.compute())


@pytest.mark.parametrize(("found", "mean"), [(0, 1 / 3), (1, 2 / 3)])
def test_a_predicate_that_a_resample_misses_keeps_its_recall(found, mean):
    # Predicate 1 is always found, predicate 2 is in one image, and predicate 3 in none.
    common, rare = np.array([1.0, 1, 0, 0, 0]), np.array([1.0, 0, 1, 0, 0])
    rows = [np.tile(common, 3)] * 9 + [np.r_[found * rare, found * rare, rare]]
    assert bootstrap(sparse.csr_array(rows), (1,), "standard", 300)["mR@1"] == pytest.approx(mean)
