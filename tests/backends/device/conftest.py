import pytest

from tests.backends.device.stand_in import StandIn


@pytest.fixture
def service(tmp_path, monkeypatch):
    return StandIn(tmp_path / "service", monkeypatch)
