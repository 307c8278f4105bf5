import pytest

from qphead.experiments import configure, train
from sgg_backbone import synthetic_dataset


@pytest.fixture(scope="session")
def dataset():
    return synthetic_dataset(60)


@pytest.fixture(scope="session")
def config():
    return configure(
        {
            "model": {"object_features": 16, "state_features": 16},
            "head": {"num_heads": 2},
            "training": {"epochs": 3, "batch_size": 16, "validations": 3},
        }
    )


@pytest.fixture(scope="session")
def run(dataset, config, tmp_path_factory):
    """A finished run, which tests must copy before they change it."""
    folder = tmp_path_factory.mktemp("run")
    train(dataset, folder, config, device="cpu")
    return folder
