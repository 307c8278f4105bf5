from dataclasses import replace
from math import log

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy

from qphead import QPHead
from sgg_backbone import TCAR, DataError, Transformer, TripletCalibration, TripletTable
from sgg_backbone.data.batches import Batcher
from sgg_backbone.inference.logits import predict_logits
from sgg_backbone.io.arrays import offsets_of
from sgg_backbone.models import transformer
from sgg_backbone.models.tcar import relative_spatial_features
from sgg_backbone.nn import geometry
from sgg_backbone.nn.fusion import fuse
from sgg_backbone.nn.seeds import seeded
from tests.sgg_backbone.random_scenes import CLASSES, PREDICATES, random_scenes, small_cfen


def small_tcar(head=None, **options):
    with seeded(0):
        encoders = Transformer(8, 2, 2, 12), Transformer(8, 1, 2, 12)
        return TCAR(*encoders, head or nn.Linear(8, PREDICATES + 1), CLASSES + 1, **options)


def sample(counts=(4, 6), width=0, context_pairs=1024):
    batcher = Batcher(random_scenes(counts, feature_width=width))
    return batcher.sample(np.arange(len(counts)), 1, np.random.default_rng(0), context_pairs)


def test_eq_4_to_6():
    image = torch.tensor([100.0, 200, 100, 200])
    subject, obj = torch.tensor([[[10, 20, 50, 120]], [[30, 60, 40, 140]]]) / image
    union = [0.1, 0.1, 0.5, 0.7, 0.3, 0.4, 0.4, 0.6]
    sizes = [log(4), log(1.25), log(0.25), log(0.8)]
    locations = [-2, -0.5, 1, -0.25, 0.5, 0.4, -0.25, 0.2]
    found = relative_spatial_features(subject, obj)[0].tolist()
    assert found == pytest.approx(union + sizes + locations, abs=1e-5)


def test_the_fusion_operator():
    assert fuse(torch.tensor([3.0, -2]), torch.tensor([1.0, 1])).tolist() == [0, -9]


def torch_encoder(ours, rows):
    """Run torch's own layers, with the same weights, on one image."""
    for layer in ours.layers:
        theirs = nn.TransformerEncoderLayer(8, 2, 12, dropout=0, norm_first=True)
        theirs.norm1, projection = layer.attention_in
        theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = projection.parameters()
        theirs.self_attn.out_proj = layer.attention_out
        theirs.norm2, theirs.linear1, _, theirs.linear2 = layer.feed_forward
        rows = theirs(rows)
    return ours.norm(rows)


@given(st.lists(st.integers(0, 70), min_size=1, max_size=5).filter(any))
def test_the_transformer_is_torchs_on_each_image_alone(lengths):
    with seeded(0):
        encoder, rows = Transformer(8, 2, 2, 12), torch.randn(sum(lengths), 8)
    expected = torch.cat([torch_encoder(encoder, x) for x in rows.split(lengths) if len(x)])
    found = encoder(rows, torch.tensor(offsets_of(lengths)))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


def test_small_images_are_not_padded_to_a_crowded_one():
    lengths = [6320, *[12] * 30, 40, 60]
    assert len(transformer._group(torch.tensor(offsets_of(lengths))).sources) == sum(lengths) + 20


def test_thinned_keys_do_not_depend_on_the_batch(monkeypatch):
    with seeded(0):
        encoder, rows = Transformer(8, 1, 2, 12), torch.randn(100, 8)
    full = encoder(rows, torch.tensor([0, 40, 100]))
    monkeypatch.setattr(transformer, "MAX_KEYS", 32)
    thinned = encoder(rows, torch.tensor([0, 40, 100]))
    torch.testing.assert_close(thinned[:40], encoder(rows[:40], torch.tensor([0, 40])))
    assert 1e-4 < (thinned - full).abs().max() < 0.5


def test_eq_2_3_and_7_to_9():
    model, batch = small_tcar(visual_features=7, union_features=3), sample([4], width=7)
    batch = replace(batch, union_features=torch.arange(36.0).view(12, 3).sin())

    def star(fusion, x, y):
        x, y = fusion.left.weight @ x, fusion.right.weight @ y
        return (x + y).clamp(min=0) - (x - y) * (x - y)

    def standard(v):
        return (v - v.mean(1, keepdim=True)) / (v.var(1, correction=0, keepdim=True) + 1e-5).sqrt()

    boxes = model.box_network(geometry.box_features(batch.boxes))
    inputs = model.entity_input(torch.cat([boxes, standard(batch.features)], dim=1))
    x = torch_encoder(model.entity_encoder, inputs)
    spatial = relative_spatial_features(*(batch.boxes[batch.pairs] + 0.5).unbind(1)).asinh()
    unions = model.pair_network(torch.cat([standard(batch.union_features), spatial], dim=1))
    fused = [
        star(model.pair_fusion, star(model.entity_fusion, x[s], x[o]), union)
        for (s, o), union in zip(batch.pairs, unions, strict=True)
    ]
    r = model.head(torch_encoder(model.relation_encoder, torch.stack(fused)))
    e = model.entity_classifier(x)
    torch.testing.assert_close(model(batch)[0], r, atol=1e-4, rtol=1e-4)
    expected = cross_entropy(r[batch.target_rows], batch.targets) + cross_entropy(e, batch.labels)
    assert model.loss(batch, torch.ones(5)).item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "reads"),
    [
        ({}, True),
        ({"visual_features": 7}, False),
        ({"visual_features": 7, "label_embeddings": True}, True),
    ],
)
def test_labels_stand_in_only_for_missing_visual_features(options, reads):
    model, batch = small_tcar(**options), sample(width=7)
    relabelled = replace(batch, labels=batch.labels % CLASSES + 1)
    assert torch.equal(model(batch), model(relabelled)) != reads


def test_training_sees_the_pairs_that_inference_sees():
    model, batch = small_tcar(), sample()
    inferred = [guess.predicate_scores for guess in predict_logits(model, random_scenes([4, 6]))]
    np.testing.assert_allclose(model(batch)[0].detach(), np.concatenate(inferred), atol=1e-5)


def test_a_crowded_image_brings_a_sample_of_its_pairs():
    batch = sample([60, 3], context_pairs=400)
    crowded, small = batch.pair_offsets.diff().tolist()
    assert 400 < crowded < 600
    assert small == 6
    assert (batch.targets == 0).sum() < 100


@given(st.lists(st.integers(0, 8), max_size=4))
def test_a_prediction_does_not_depend_on_its_batch(counts):
    model, scenes = small_tcar(dropout=0.5, spatial="extended"), random_scenes(counts)
    for image, together in enumerate(predict_logits(model, scenes)):
        (alone,) = predict_logits(model, scenes.select([image]))
        np.testing.assert_allclose(alone.predicate_scores, together.predicate_scores, atol=1e-4)


@pytest.mark.parametrize("build", [small_tcar, small_cfen])
def test_either_backbone_takes_the_calibration(build):
    scenes = random_scenes([6])
    table = TripletTable(scenes.triplet_counts(), CLASSES + 1, PREDICATES)
    models = build(), build(calibration=TripletCalibration(table, bonus=3))
    plain, shifted = (next(predict_logits(model, scenes)) for model in models)
    seen = {tuple(row[:3]) for row in scenes.triplet_counts().tolist()}
    expected = [
        [0, *(-1 if (s, p, o) in seen else 3 for p in range(1, PREDICATES + 1))]
        for s, o in plain.labels[plain.pairs].tolist()
    ]
    np.testing.assert_allclose(
        shifted.predicate_scores - plain.predicate_scores, expected, atol=1e-5
    )
    first, second = (model.loss(sample([6]), torch.ones(5)).item() for model in models)
    assert abs(first - second) > 0.01


def test_every_parameter_learns_through_a_quantum_head():
    model = small_tcar(QPHead(8, PREDICATES + 1))
    model.loss(sample(), torch.ones(5)).backward()
    assert [name for name, p in model.named_parameters() if not p.grad.any()] == []


def test_missing_union_features_are_named():
    with pytest.raises(DataError, match=r"3 visual features for each pair.* has none"):
        small_tcar(union_features=3)(sample())
