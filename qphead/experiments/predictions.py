"""Predicting scene graphs for files, and writing each as JSON, a picture and GraphML."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import networkx

from qphead.experiments.inputs import single_image
from qphead.experiments.inputs.single_image import MIN_DETECTION_SCORE, PHOTO_SIDE
from qphead.experiments.runs.model import TrainedModel
from sgg_backbone.data.readers.folders import visible
from sgg_backbone.features.detection_files import GivenBoxes, entries_for, read_detections
from sgg_backbone.io.errors import DataError, located
from sgg_backbone.io.files import atomic_write, read_json, safe_name, write_json
from sgg_backbone.io.photos import SUFFIXES, check_photos, photo_size, read_photo

FORMAT = "qphead scene graph 1"

_OUTPUTS = {"json": ".json", "picture": ".png", "graph": ".graphml"}


class _Job(NamedTuple):
    source: Path
    photo: Path | None
    given: GivenBoxes | None


def predict_files(
    model: TrainedModel,
    inputs: Iterable[str | Path],
    out: str | Path | None = None,
    *,
    boxes: str | Path | None = None,
    top_k: int = 10,
    min_score: float = MIN_DETECTION_SCORE,
    min_relation_score: float | None = None,
    both_directions: bool = False,
    balance: float = 0.0,
    nms: bool = False,
) -> Iterator[dict[str, Any]]:
    """Yield each input's scene graph as plain values. All inputs are checked before the first.

    Args:
        model: A loaded run.
        inputs: Photos, JSON files of boxes with labels, or folders of either.
        out: Where to write NAME.json, NAME.png and NAME.graphml. Only earlier outputs are replaced.
        boxes: A JSON file with the photos' boxes, and perhaps their labels.
        top_k: How many triplets to keep at most.
        min_score: For a photo alone, the detector's least score of a box.
        min_relation_score: The least score of a triplet; by default the run's.
        both_directions: Also keep the weaker of the two triplets between two objects.
        balance: As for `TrainedModel.predict`.
        nms: The same.
    """
    files = list(dict.fromkeys(f for path in inputs for f in _expand(Path(path).expanduser())))
    jobs = _jobs(files, boxes)
    check_photos(job.photo for job in jobs if job.photo)
    for job in jobs:
        with located(job.source):
            _check(model, job)
    folder = None if out is None else Path(out).expanduser()
    targets = _targets(jobs, folder, [*files, *filter(None, [boxes])])
    for job, paths in zip(jobs, targets, strict=True):
        photo = job.photo and read_photo(job.photo, PHOTO_SIDE, upright=job.given is None)
        given = job.given.model_dump() if job.given else {}
        guess = model.predict(photo, **given, min_score=min_score, balance=balance, nms=nms)
        graph = model.named(guess, top_k, min_relation_score, both_directions)
        content = {
            "format": FORMAT,
            "source": str(job.source),
            "size": photo and list(photo.size),
            "boxes_follow": "given pixels" if job.given else "upright photo",
        } | graph.to_dict()
        if paths:
            # The JSON comes first, since it is what marks the GraphML file as replaceable.
            write_json(paths["json"], content, indent=2)
            with atomic_write(paths["picture"]) as temporary:
                graph.draw(photo).savefig(
                    temporary, metadata={"Software": FORMAT}, pil_kwargs={"compress_level": 1}
                )
            with atomic_write(paths["graph"]) as temporary:
                networkx.write_graphml(graph.to_networkx(), temporary)
        yield content | {"files": {kind: str(path) for kind, path in paths.items()}}


def _expand(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for file in visible(path) if not file.is_dir() and not _is_output(file)]
    for suffixes in ((*SUFFIXES, ".heic", ".heif"), (".json",)):
        # A phone's HEIC files cannot be read, but must be named, not passed over.
        if found := [file for file in files if file.suffix.lower() in suffixes]:
            return found
    raise DataError(f"{path} holds no photos ({', '.join(SUFFIXES)}) and no JSON files of boxes.")


def _jobs(files: list[Path], boxes: str | Path | None) -> list[_Job]:
    photos = [file for file in files if file.suffix.lower() != ".json"]
    if boxes and len(photos) < len(files):
        raise ValueError("--boxes is for photos. Give a JSON file of boxes and labels without it.")
    given = entries_for(photos, read_detections(boxes), boxes) if boxes else [None] * len(photos)
    jobs = list(map(_Job, photos, photos, given))
    for file in files:
        if file.suffix.lower() == ".json":
            for name, entry in read_detections(file).items():
                jobs.append(_Job(Path(name) if name else file, None, entry))
    return jobs


def _check(model: TrainedModel, job: _Job) -> None:
    given = job.given
    labelled = given is not None and given.labels is not None
    model.require_enough(photo=bool(job.photo), boxes=bool(given), labels=labelled)
    if given:
        graph = single_image.given_graph(given.boxes, given.labels, model.vocabulary)
        if job.photo:
            single_image.check_inside(graph.boxes, photo_size(job.photo))


def _targets(jobs: list[_Job], folder: Path | None, inputs: list[Any]) -> list[dict[str, Path]]:
    if folder is None:
        return [{} for _ in jobs]
    if folder.is_file():
        raise FileExistsError(f"The outputs need a folder, but {folder} is a file.")
    folder.mkdir(parents=True, exist_ok=True)
    stems, taken = Counter(job.source.stem.casefold() for job in jobs), set[str]()
    names = [s.stem if stems[s.stem.casefold()] == 1 else s.name for s, _, _ in jobs]
    names = [safe_name(name, taken) for name in names]
    targets = [{kind: folder / (n + suffix) for kind, suffix in _OUTPUTS.items()} for n in names]
    read = {Path(file).resolve() for file in inputs}
    for path in (path for paths in targets for path in paths.values()):
        if path.exists() and (path.resolve() in read or not _is_output(path)):
            raise FileExistsError(f"The output would replace {path}. Choose another folder.")
    return targets


def _is_output(file: Path) -> bool:
    """Whether an earlier prediction wrote this file, as its header or the JSON beside it tells."""
    if file.suffix == ".png":
        with suppress(OSError), file.open("rb") as picture:
            return f"tEXtSoftware\0{FORMAT}".encode() in picture.read(256)
        return False
    record = file.with_suffix(".json")
    if file.suffix in _OUTPUTS.values() and record.is_file():
        with suppress(DataError):
            content = read_json(record)
            return isinstance(content, dict) and content.get("format") == FORMAT
    return False
