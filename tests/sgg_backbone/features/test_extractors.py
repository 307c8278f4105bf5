"""The wiring of each family of networks, with random weights."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torchvision import models

from sgg_backbone import DataError
from sgg_backbone.features import load_extractor
from sgg_backbone.io.photos import read_photo
from tests.tiny_vision import save_extractor, tiny_classifier

PHOTO = read_photo(Image.effect_noise((90, 60), 80), 100)
BOXES = np.array([[0, 0, 1, 1], [0.5, 0, 1, 0.5]])


def described(name, boxes=BOXES):
    extractor = load_extractor(name)
    return extractor.describe(extractor.prepare(PHOTO), boxes)


@pytest.fixture
def random_torchvision(monkeypatch):
    build = models.get_model

    def untrained(name, weights):
        if name == "vgg16":  # Its classifier takes seconds to fill, and is not used.
            with torch.device("meta"):
                model = build(name)
            model.features = models.vgg.make_layers(models.vgg.cfgs["D"])
            return model
        return build(name, **({"weights_backbone": None} if "rcnn" in name else {}))

    monkeypatch.setattr(models, "get_model", untrained)


@pytest.mark.parametrize(
    ("name", "width", "map_width"),
    [
        ("torchvision/vgg16", 512, 512),
        ("torchvision:resnext50_32x4d", 2048, 2048),
        ("fasterrcnn_resnet50_fpn", 1024, 256),
    ],
)
def test_torchvision(random_torchvision, name, width, map_width):
    features, coarse = described(f"{name}@96")
    assert (features.shape, coarse.shape) == ((2, width), (8, 8, map_width))
    assert not np.array_equal(*features)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_timm_folder_gives_timms_own_average(tmp_path, name):
    model = timm.create_model(name).eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    extractor = load_extractor(tmp_path)
    pixels = extractor.prepare(PHOTO)
    last = model.forward_features(pixels)[0].detach()
    expected = last.mean((1, 2)) if last.ndim == 3 else last[1:].mean(0)
    features, coarse = extractor.describe(pixels, BOXES)
    np.testing.assert_allclose(features[0], expected, atol=5e-3, rtol=2e-3)
    np.testing.assert_allclose(features[1], coarse[:4, 4:].mean((0, 1)), atol=5e-3, rtol=5e-3)


def test_tokens_are_laid_out_as_the_photo_is(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Dinov2WithRegistersConfig(**sizes, patch_size=16, image_size=64)
    model = transformers.Dinov2WithRegistersModel(config).eval()
    model.save_pretrained(tmp_path)
    extractor = load_extractor(f"{tmp_path}@96")
    pixels = extractor.prepare(PHOTO)
    assert pixels.shape == (1, 3, 64, 96)
    token = model(pixels).last_hidden_state[0, 1 + 4 + 6 + 2].detach()  # Row 1, column 2.
    features, _ = extractor.describe(pixels, np.array([[2 / 6, 1 / 4, 3 / 6, 2 / 4]]))
    np.testing.assert_allclose(features[0], token, atol=5e-3)
    assert extractor.describe(pixels, np.empty((0, 4)))[0].shape == (0, 8)


def test_wrong_names_get_one_message(tmp_path):
    for name, cause in [
        ("no_such_network", "timm/NAME"),
        ("torchvision/vit_b_16", "timm/NAME"),
        (tmp_path / "gone", "not a folder"),
        (tmp_path, "config.json"),
    ]:
        with pytest.raises(DataError, match=cause):
            load_extractor(name)


def test_pickled_weights_are_never_opened(tmp_path, monkeypatch):
    model = timm.create_model("test_resnet")
    timm.models._hub.save_for_hf(model, tmp_path / "net", safe_serialization=False)
    monkeypatch.chdir(tmp_path)
    for name, cause in [("net", "model.safetensors"), ("timm/local-dir:net", "not a name in timm")]:
        with pytest.raises(DataError, match=cause):
            load_extractor(name)


def test_a_models_settings_do_not_choose_the_attention_code(tmp_path):
    name, file = save_extractor(tmp_path), tmp_path / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"attn_implementation": "eager"}))
    assert load_extractor(name).network.config._attn_implementation == "sdpa"


def test_each_torchvision_network_gets_the_normalisation_of_its_weights(monkeypatch):
    monkeypatch.setattr(models, "get_model", lambda *_, **__: tiny_classifier())
    grey = Image.new("RGB", (64, 64), (51, 102, 204))
    refused = ("vit", "swin", "maxvit", "inception", "googlenet")
    for name in (name for name in models.list_models(models) if not name.startswith(refused)):
        pixels = load_extractor(f"torchvision/{name}@64").prepare(read_photo(grey, 64))
        expected = models.get_model_weights(name).DEFAULT.transforms()(grey)
        np.testing.assert_allclose(pixels[0, :, 0, 0], expected[:, 0, 0], atol=1e-5, err_msg=name)
