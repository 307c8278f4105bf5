from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree
from torch import nn
from torch.testing import assert_close

from sgg_backbone import (
    CFEN,
    IMP,
    TCAR,
    BiTreeLSTM,
    FrequencyTable,
    Motifs,
    Transformer,
    VCTree,
    VTransE,
)
from sgg_backbone.data.batches import Batcher
from sgg_backbone.inference.logits import label_logits, predict_logits
from sgg_backbone.models.baselines.inputs import ObjectInputs, PairInputs
from sgg_backbone.models.baselines.vctree import learned_trees
from sgg_backbone.models.frequency import FrequencyBias
from sgg_backbone.nn.seeds import seeded
from sgg_backbone.training import Recipe, Trainer
from tests.sgg_backbone.random_scenes import CLASSES, PREDICATES, random_scenes

WIDTH = 8
KINDS = [IMP, Motifs, VCTree, VTransE]
COUNTS = st.lists(st.integers(0, 7), min_size=1, max_size=4)


def small(kind, features=0, unions=0, **options):
    with seeded(0):
        head = nn.Linear(WIDTH, PREDICATES + 1)
        if kind is CFEN:
            options |= {"visual_features": features, "label_embeddings": False}
            model = CFEN(BiTreeLSTM(WIDTH // 2), head, CLASSES + 1, **options)
            model.class_means.means.normal_()
            return model
        if kind is TCAR:
            encoders = (Transformer(WIDTH, 1, 2, WIDTH) for _ in range(2))
            return TCAR(*encoders, head, CLASSES + 1, visual_features=features)
        inputs = ObjectInputs(CLASSES + 1, WIDTH, features), PairInputs(WIDTH, unions)
        return kind(*inputs, head, **options)


def whole(scenes):
    return Batcher(scenes).all_pairs(np.arange(len(scenes)))


def sampled(scenes):
    return Batcher(scenes, unions=True).sample(np.arange(len(scenes)), 2, np.random.default_rng(0))


def logits_of(model, scenes):
    return np.concatenate([each.predicate_scores for each in predict_logits(model, scenes)])


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(COUNTS, st.sampled_from([0, 3]))
def test_an_image_is_scored_alike_alone_and_in_a_batch(kind, counts, features):
    model, scenes = small(kind, features), random_scenes(counts, feature_width=features)
    if features and scenes.features is None:
        return
    alone = [logits_of(model, scenes.select([image])) for image in range(len(scenes))]
    np.testing.assert_allclose(logits_of(model, scenes), np.concatenate(alone), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_the_order_of_the_boxes_does_not_matter(kind):
    model, scenes = small(kind), random_scenes([6])
    turned = replace(scenes, boxes=scenes.boxes[::-1].copy(), labels=scenes.labels[::-1].copy())
    np.testing.assert_allclose(logits_of(model, turned)[::-1], logits_of(model, scenes), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("features", "precision"), [(0, "float32"), (3, "float32"), (3, "bfloat16"), (0, "float16")]
)
def test_every_weight_is_trained(kind, features, precision):
    """Distributed training fails on a weight that gets no gradient."""
    scenes = random_scenes([5, 2, 6], feature_width=features)
    if features:
        scenes = replace(scenes, maps=np.random.default_rng(0).normal(size=(3, 2, 2, 4)))
    model = small(kind, features, 4 if features else 0)
    recipe = Recipe(steps=20, learning_rate=0.03, precision=precision)
    losses = list(Trainer(model, scenes, recipe, num_predicates=PREDICATES).train_until(20))
    assert np.mean(losses[-4:]) < np.mean(losses[:4])
    assert [name for name, p in model.named_parameters() if not p.grad.any()] == []


def test_motifs_is_torchs_bidirectional_lstm_from_left_to_right():
    model, batch = small(Motifs), whole(random_scenes([4, 1, 6]))
    reference = nn.LSTM(WIDTH, WIDTH // 2, bidirectional=True)
    forward, backward = (each.state_dict() for each in model.object_encoder.directions)
    reference.load_state_dict(forward | {f"{k}_reverse": v for k, v in backward.items()})
    inputs, found = model.encode(batch).states.chunk(2, dim=1)
    for rows in torch.arange(len(inputs)).split([4, 1, 6]):
        ordered = rows[batch.boxes[rows, ::2].mean(1).argsort()]
        assert_close(found[ordered], reference(inputs[ordered])[0])


@given(COUNTS, st.integers(0, 1000))
def test_vctrees_trees_are_scipys_maximum_spanning_trees(counts, seed):
    links = np.random.default_rng(seed).normal(size=(sum(counts), 6)).astype(np.float32)
    offsets = np.cumsum([0, *counts])
    parents, depths = learned_trees(torch.as_tensor(links), torch.as_tensor(offsets))
    for start, count in zip(offsets, counts, strict=False):
        if not count:
            continue
        a, b = np.hsplit(links[start : start + count].astype(float), 2)
        scores = (a @ b.T + b @ a.T) * (1 - np.eye(count))
        tree = minimum_spanning_tree(np.triu(1000 - scores, 1))
        own = (parents[start : start + count] - start).tolist()
        edges = {(min(i, j), max(i, j)) for i, j in enumerate(own) if i != j}
        assert edges == set(zip(*tree.nonzero(), strict=True))
        root = int(depths[start : start + count].argmin())
        assert scores.sum(1)[root] == pytest.approx(scores.sum(1).max())


def test_vctree_learns_to_join_related_objects():
    scenes = random_scenes([5] * 16)
    star = np.tile([[0, 1, 1], [2, 0, 1], [0, 3, 1], [4, 0, 1]], (16, 1))
    labels, offsets = np.tile([3, 1, 2, 4, 5], 16), np.arange(0, 65, 4)
    scenes = replace(scenes, labels=labels, relations=star, relation_offsets=offsets)
    model, recipe = small(VCTree), Recipe(steps=40, learning_rate=0.05, weight_decay=0)
    list(Trainer(model, scenes, recipe, num_predicates=PREDICATES).train_until(40))
    batch = whole(scenes)
    parents, _ = learned_trees(model.encode(batch).links, batch.box_offsets)
    assert parents.tolist() == np.repeat(np.arange(0, 80, 5), 5).tolist()


def test_imp_follows_its_equations():
    model, batch = small(IMP, 3, iterations=3), whole(random_scenes([3, 4], feature_width=3))
    pairs, inputs = batch.pairs.tolist(), model.objects(batch)
    as_subject, as_object = model.roles(inputs).chunk(2, dim=1)
    first = model.pairs(batch, slice(None)) + as_subject[batch.pairs[:, 0]]
    nodes = model.node_gru(inputs)
    edges = model.edge_gru((first + as_object[batch.pairs[:, 1]]).relu())

    def gate(gates, edge, end):
        weights = torch.cat([gates.node.weight[end], gates.edge.weight[end]])
        states = torch.cat([nodes[pairs[edge][end]], edges[edge]])
        return (weights @ states + gates.edge.bias[end]).sigmoid()

    def incoming(node, end):
        own = [e for e, pair in enumerate(pairs) if pair[end] == node]
        return sum(gate(model.to_nodes, e, end) * edges[e] for e in own) / len(own)

    for _ in range(3):
        to_nodes = [incoming(node, 0) + incoming(node, 1) for node in range(len(nodes))]
        to_edges = [
            gate(model.to_edges, e, 0) * nodes[i] + gate(model.to_edges, e, 1) * nodes[j]
            for e, (i, j) in enumerate(pairs)
        ]
        nodes = model.node_gru(torch.stack(to_nodes), nodes)
        edges = model.edge_gru(torch.stack(to_edges), edges)
    assert_close(model.eval()(batch)[0], model.head(edges))
    assert_close(model.label_logits(model.encode(batch)), model.label_decoder(nodes))


def test_vtranse_scores_a_translation_and_sees_no_third_object():
    model, scenes = small(VTransE).eval(), random_scenes([3])
    batch = whole(scenes)
    subjects, objects = model.roles(model.hidden(model.objects(batch)).relu()).chunk(2, dim=1)
    translation = (objects[1] - subjects[0]) * (1 + model.pairs(batch, slice(None))[0])
    assert_close(model(batch)[0, 0], model.head(translation))
    other = replace(scenes, labels=np.r_[scenes.labels[:2], scenes.labels[2] % CLASSES + 1])
    np.testing.assert_array_equal(logits_of(model, other)[0], logits_of(model, scenes)[0])


def test_the_frequency_bias_is_the_table_of_the_latest_data():
    first, second = random_scenes([7] * 9), random_scenes([4, 5], seed=1)
    model, restored = (
        small(Motifs, frequency_bias=FrequencyBias(CLASSES + 1, PREDICATES)) for _ in range(2)
    )
    for scenes in (first, second):
        table = FrequencyTable(scenes.triplet_counts(), CLASSES + 1, PREDICATES)
        table.prepare(scenes)
        model.prepare(scenes)
        restored.load_state_dict(model.state_dict())
        expected = logits_of(small(Motifs), first) + logits_of(table, first)
        np.testing.assert_allclose(logits_of(restored, first), expected, atol=1e-5)


@pytest.mark.parametrize("kind", [Motifs, VCTree, VTransE])
def test_total_direct_effect_subtracts_the_logits_at_the_training_means(kind):
    scenes = random_scenes([5, 4])
    model = small(kind, frequency_bias=FrequencyBias(CLASSES + 1, PREDICATES))
    model.prepare(scenes)
    batch = sampled(scenes)
    model.loss(batch, torch.ones(PREDICATES + 1))

    subjects, objects = model.encode(batch).roles.chunk(2, dim=1)
    joint = model.join(subjects[batch.pairs[:, 0]], objects[batch.pairs[:, 1]]).mean(0)
    untreated = model.head(joint * (1 + model.pairs(batch, slice(None)).mean(0)))
    expected = model.eval()(whole(scenes))[0] - untreated
    model.total_direct_effect = True
    np.testing.assert_allclose(logits_of(model, scenes), expected.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (IMP, {}),
        (Motifs, {}),
        (VCTree, {}),
        (TCAR, {}),
        (CFEN, {}),
        (CFEN, {"pair_geometry": False}),
    ],
)
def test_decoded_labels_read_the_other_boxes_but_no_label(kind, options):
    model, scenes = small(kind, 3, **options), random_scenes([4, 0, 3], feature_width=3)
    assert model.decodes_labels

    def decoded(**changes):
        return torch.cat(list(label_logits(model, replace(scenes, **changes))))

    assert decoded().shape == (7, CLASSES + 1)
    assert torch.equal(decoded(labels=scenes.labels % CLASSES + 1), decoded())
    moved = decoded(features=scenes.features * np.r_[-1, np.ones(6)][:, None]) != decoded()
    assert moved[1:4].any()
    assert not moved[4:].any()


def test_a_false_positive_is_trained_as_background():
    model, scenes = small(IMP, 3), random_scenes([5], feature_width=3)
    weights, false = torch.ones(PREDICATES + 1), 2
    plain = sampled(scenes)
    marked = replace(plain, false_positives=torch.arange(5) == false)
    logits = model.label_logits(model.encode(plain))[false]
    change = (logits[scenes.labels[false]] - logits[0]) / 5
    assert_close(model.loss(marked, weights) - model.loss(plain, weights), change)
