import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Keep tests out of the user's cache and job folders."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("QPHEAD_CACHE", "QPHEAD_JOBS"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data and reference values."""
    folder = Path(os.environ.get("QPHEAD_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"no outside data in {folder}; set QPHEAD_SHARED")
    return folder
