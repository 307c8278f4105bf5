"""Writing a data set as COCO with relations, one folder a split."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from sgg_backbone.data.coco import FILE_NAME
from sgg_backbone.data.dataset import Dataset
from sgg_backbone.data.scenes import Scenes
from sgg_backbone.errors import DataError
from sgg_backbone.files import safe_name, staged_folder, write_json
from sgg_backbone.photos import photo_size


def write_coco(dataset: Dataset, folder: str | Path) -> list[Path]:
    """Write a new folder, with copies of the photos and boxes in their pixels.

    Returns:
        The photos that are missing or broken. Their annotations are written all the same.
    """
    if not dataset.has_boxes:
        raise DataError(f"{dataset.source} has no boxes, and COCO needs them.")
    vocabulary, missing = dataset.vocabulary, []
    with staged_folder(folder, "convert", resume=False) as staging:
        for split, scenes in dataset.splits.items():
            (staging / split).mkdir()
            taken: set[str] = set()
            names = [safe_name(name, taken) for name in scenes.names]
            sizes = scenes.sizes.astype(np.float64)
            scales = np.ones(len(scenes))
            for image, photo in enumerate(scenes.photos or ()):
                if np.isnan(size := photo_size(photo)).any():
                    missing.append(photo)
                    continue
                shutil.copyfile(photo, staging / split / names[image])
                scales[image], sizes[image] = max(size) / sizes[image].max(), size
            content = _records(scenes, names, sizes, scales) | {
                "categories": _categories(vocabulary.classes),
                "rel_categories": _categories(vocabulary.predicates),
            }
            write_json(staging / split / FILE_NAME, content)
    return missing


def _categories(names: tuple[str, ...]) -> list[dict[str, Any]]:
    return [{"id": id_, "name": name} for id_, name in enumerate(names) if id_]


def _records(
    scenes: Scenes, names: list[str], sizes: np.ndarray, scales: np.ndarray
) -> dict[str, Any]:
    """Return COCO's three tables, with ids that count from 1."""
    ids = np.arange(1, len(scenes) + 1)
    boxes = (scenes.boxes * np.repeat(scales, scenes.box_counts)[:, None]).round(4)
    boxes[:, 2:] = (boxes[:, 2:] - boxes[:, :2]).round(4)
    sides = np.ceil(sizes).astype(int)
    ends = scenes.relation_boxes() + 1
    return {
        "images": _table(file_name=np.array(names), width=sides[:, 0], height=sides[:, 1]),
        "annotations": _table(
            image_id=np.repeat(ids, scenes.box_counts),
            category_id=scenes.labels,
            bbox=boxes,
            area=boxes[:, 2:].prod(1).round(2),
            iscrowd=np.zeros(len(boxes), int),
        ),
        "rel_annotations": _table(
            image_id=np.repeat(ids, scenes.relation_counts),
            subject_id=ends[:, 0],
            object_id=ends[:, 1],
            predicate_id=scenes.relations[:, 2],
        ),
    }


def _table(**columns: np.ndarray) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True), id=id_) for id_, row in enumerate(rows, 1)]
