import hashlib
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image
from typer.testing import CliRunner

from qphead.cli.commands.data import app
from sgg_backbone import DataError, load_dataset
from sgg_backbone.data import download_dataset
from tests.sgg_backbone.data.samples import IMAGES, as_lists, coco

constants = pytest.importorskip("huggingface_hub.constants")
pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

REVISION = "5" * 40
REPOSITORY = "maelic/PSG-coco-format"
CONTENT = coco(name="all")["all"]


def shard(images):
    Image.new("RGB", (320, 240)).save(photo := io.BytesIO(), "JPEG")

    def owned(key, image):
        return [record for record in CONTENT[key] if record["image_id"] == image["id"]]

    rows = [
        {
            "image": {"bytes": photo.getvalue(), "path": None},
            "image_id": image["id"],
            "file_name": "../../photo.jpg",
            "width": 320,
            "height": 240,
            "objects": owned("annotations", image),
            "relations": owned("rel_annotations", image),
        }
        for image in images
    ]
    parquet.write_table(pyarrow.Table.from_pylist(rows), table := io.BytesIO())
    return table.getvalue()


class StandIn(BaseHTTPRequestHandler):
    """The two routes of the hub that a download uses."""

    def do_HEAD(self):
        files = self.server.files
        if self.path == f"/api/datasets/{REPOSITORY}":
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": REPOSITORY, "sha": REVISION, "siblings": siblings}).encode()
        else:
            body = files.get(self.path.removeprefix(f"/datasets/{REPOSITORY}/resolve/{REVISION}/"))
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
        self.send_header("X-Repo-Commit", REVISION)
        self.end_headers()
        return body or b""

    def do_GET(self):
        self.server.fetched.append(self.path.rsplit("/")[-1])
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    names = {key: CONTENT[key] for key in ("categories", "rel_categories")}
    server.fetched = []
    server.files = {
        "categories.json": json.dumps(names).encode(),
        "data/test-00000.parquet": shard(CONTENT["images"][2:]),
        "data/train-00000.parquet": shard(CONTENT["images"][:2]),
        "data/train-00001.parquet": shard(CONTENT["images"][2:]),
    }
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_command_writes_a_readable_folder_with_photos(hub, tmp_path):
    out = tmp_path / "psg"
    result = CliRunner().invoke(app, ["data", "download", "PSG", "--out", str(out), "--json"])
    assert json.loads(result.stdout)["splits"]["train"]["relations"] == 3
    train = load_dataset(out).split("train")
    assert as_lists(train) == IMAGES
    assert len({photo for photo in train.photos if photo.is_file()}) == 3
    assert sorted(path.name for path in out.iterdir()) == ["test", "train"]


@pytest.mark.parametrize(("content", "error"), [(None, OSError), (b"cut off", DataError)])
def test_resumes_without_fetching_finished_files_again(hub, tmp_path, content, error):
    last = "data/train-00001.parquet"
    whole, hub.files[last] = hub.files[last], content
    with pytest.raises(error, match="same command again"):
        download_dataset("psg", tmp_path / "psg")
    assert not (tmp_path / "psg").exists()
    hub.files[last], hub.fetched = whole, []
    download_dataset("psg", tmp_path / "psg")
    assert hub.fetched == ["train-00001.parquet"]
    assert as_lists(load_dataset(tmp_path / "psg").split("train")) == IMAGES


def test_unknown_name(tmp_path):
    with pytest.raises(ValueError, match="vg150, psg, indoorvg"):
        download_dataset("coco", tmp_path)


def test_a_list_of_names_in_another_form_is_refused_before_any_photo(hub, tmp_path):
    hub.files["categories.json"] = b'["person"]'
    with pytest.raises(DataError, match=r"categories\.json"):
        download_dataset("psg", tmp_path / "psg")
    assert hub.fetched[-1] == "categories.json"
