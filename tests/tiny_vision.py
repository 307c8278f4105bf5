"""Tiny networks with random weights, and painted photos, so that no test needs the hub."""

from dataclasses import replace

import numpy as np
import torch
from PIL import Image, ImageDraw

from sgg_backbone import synthetic_dataset


def save_extractor(folder, seed=0):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(seed)
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    Dinov2Model(Dinov2Config(**sizes, image_size=64, patch_size=4)).save_pretrained(folder)
    return f"{folder}@64"


def save_detector(folder, name):
    """Save a DETR that is sure that each of its 6 boxes is a ``name``."""
    from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig

    torch.manual_seed(0)
    trunk = ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], out_features=["stage1"])
    sizes = {
        f"{side}_{key}": value
        for side in ("encoder", "decoder")
        for key, value in {"layers": 1, "ffn_dim": 8, "attention_heads": 1}.items()
    }
    names = {0: "unicorn", 1: name}
    config = DetrConfig(
        backbone_config=trunk, d_model=8, num_queries=6, id2label=names, init_std=1.0, **sizes
    )
    model = DetrForObjectDetection(config)
    with torch.no_grad():
        model.class_labels_classifier.weight.zero_()
        model.class_labels_classifier.bias.copy_(torch.tensor([0.0, 3.0, 0.0]))
        model.bbox_predictor.layers[-1].weight.mul_(0.2)
    model.save_pretrained(folder)
    DetrImageProcessor().save_pretrained(folder)
    return f"{folder}@64"


def painted_dataset(folder, num_images):
    """Return synthetic scenes with photos at a quarter of their size, one colour a class."""
    dataset = synthetic_dataset(num_images)
    colours = np.random.default_rng(0).integers(256, size=(len(dataset.vocabulary.classes), 3))
    splits = {}
    for split, scenes in dataset.splits.items():
        photos = tuple(folder / f"{split}-{number}.png" for number in range(len(scenes)))
        for path, graph, size in zip(photos, scenes, scenes.sizes, strict=True):
            photo = Image.new("RGB", tuple((size / 4).astype(int).tolist()))
            for box in np.argsort(-(graph.boxes[:, 2:] - graph.boxes[:, :2]).prod(1)):
                colour = tuple(colours[graph.labels[box]].tolist())
                ImageDraw.Draw(photo).rectangle((graph.boxes[box] / 4).tolist(), colour)
            photo.save(path)
        splits[split] = replace(scenes, photos=photos, names=[path.name for path in photos])
    return replace(dataset, splits=splits)


def tiny_classifier():
    """Return a stand-in for any of torchvision's convolutional classifiers."""
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Conv2d(3, 16, 32, 32))
