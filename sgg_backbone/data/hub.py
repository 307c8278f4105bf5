"""Fetching published data sets from the Hugging Face hub, as COCO with relations."""

import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from sgg_backbone.data.formats.coco import FILE_NAME
from sgg_backbone.data.readers.folders import split_named
from sgg_backbone.data.readers.records import Category, validated
from sgg_backbone.data.registry import load_dataset
from sgg_backbone.io.errors import DataError, located, vision_extra
from sgg_backbone.io.files import read_json, safe_name, staged_folder, write_json

REPOSITORIES = {
    "vg150": "maelic/VG150-coco-format",
    "psg": "maelic/PSG-coco-format",
    "indoorvg": "maelic/IndoorVG-coco-format",
}

_SHARD = r"(\w[\w.-]*/)*\w[\w.-]*\.parquet"


class _Names(TypedDict):
    categories: list[Category]
    rel_categories: list[Category]


def download_dataset(
    name: str, folder: str | Path, progress: Callable[[list[str]], Iterable[str]] = iter
) -> None:
    """Download ``"vg150"``, ``"psg"`` or ``"indoorvg"``, photos included, into a new folder.

    The folder appears only once it is complete. After an interruption, the same call resumes at the
    last finished file. ``progress`` wraps the list of files to fetch.
    """
    repository = REPOSITORIES.get(name.strip().lower())
    if repository is None:
        raise ValueError(f"The data set must be one of {', '.join(REPOSITORIES)}, not {name!r}.")
    with vision_extra("Downloading"):
        import huggingface_hub
        import pyarrow.parquet  # noqa: F401

    def ask(call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return call(repository, *arguments, repo_type="dataset", **options)
        except Exception as error:  # The client's network errors share no base class.
            raise OSError(
                f"Could not fetch {repository}: {error}\nRun the same command again to resume."
            ) from error

    with staged_folder(folder, repository.split("/")[1], resume=True) as staging:
        work = staging / ".work"
        # A resumed download keeps to the revision that it began with.
        if not (plan_file := work / "plan.json").exists():
            info = ask(huggingface_hub.repo_info)
            files = sorted(file.rfilename for file in info.siblings)
            write_json(plan_file, {"revision": info.sha, "shards": _shards(files, repository)})
        plan = read_json(plan_file)

        def fetch(file: str) -> Path:
            options = {"revision": plan["revision"], "local_dir": work / "files"}
            return Path(ask(huggingface_hub.hf_hub_download, file, **options))

        content = read_json(fetch("categories.json"))
        with located(f"{repository}, categories.json"):
            names = validated(content, _Names)
        tables: dict[str, dict[str, list[Any]]] = {}
        for number, shard in enumerate(progress(list(plan["shards"]))):
            split = plan["shards"][shard]
            table = tables.setdefault(
                split, {"images": [], "annotations": [], "rel_annotations": []}
            )
            if not (done := work / f"{number}.json").exists():
                taken = {image["file_name"].casefold() for image in table["images"]}
                _unpack(fetch(shard), staging / split, taken, done)
                (work / "files" / shard).unlink()
            for key, records in read_json(done).items():
                table[key] += records
        while tables:
            split, table = tables.popitem()
            write_json(staging / split / FILE_NAME, {**names, **table})
        load_dataset(staging)  # Check that the result can be read.
        shutil.rmtree(work)


def _shards(files: list[str], repository: str) -> dict[str, str]:
    """Map each Parquet file to its split."""
    splits = {file: split_named(file) for file in files if re.fullmatch(_SHARD, file)}
    if not (shards := {file: split for file, split in splits.items() if split}):
        raise DataError(f"{repository} holds no Parquet file of a train, val or test split.")
    return shards


def _unpack(shard: Path, folder: Path, taken: set[str], records: Path) -> None:
    """Write a shard's photos into ``folder``, and then its ``records``."""
    import pyarrow.parquet

    folder.mkdir(exist_ok=True)
    images, annotations, relations = [], [], []
    try:
        with pyarrow.parquet.ParquetFile(shard) as file:
            for row in (row for batch in file.iter_batches(64) for row in batch.to_pylist()):
                name, owner = safe_name(row["file_name"], taken), {"image_id": row["image_id"]}
                (folder / name).write_bytes(row["image"]["bytes"])
                size = {"width": row["width"], "height": row["height"]}
                images.append({"id": row["image_id"], "file_name": name, **size})
                for box in row["objects"] or ():
                    annotations.append({k: box[k] for k in ("id", "category_id", "bbox")} | owner)
                relations += [relation | owner for relation in row["relations"] or ()]
        content = {"images": images, "annotations": annotations, "rel_annotations": relations}
        write_json(records, content)
    except (KeyError, TypeError, ValueError, pyarrow.ArrowException) as error:
        shard.unlink()
        raise DataError(
            f"{shard.name}, row {len(images)}: not a table of photos with objects and relations "
            f"({error!r}). Run the same command again to download it again."
        ) from None
