"""Writing a data set as COCO with relations, with one folder for each split."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from sgg_backbone.data.dataset import Dataset
from sgg_backbone.data.formats.coco import FEATURES_FILE, FILE_NAME, MAPS_FILE
from sgg_backbone.data.images.alignment import Alignment, align_photos
from sgg_backbone.data.readers.confinement import require_inside
from sgg_backbone.data.scenes import Scenes
from sgg_backbone.data.stored import write_rows
from sgg_backbone.io.errors import DataError, located
from sgg_backbone.io.files import safe_name, staged_folder, write_json
from sgg_backbone.io.photos import SUFFIXES, photo_suffix


def write_coco(dataset: Dataset, folder: str | Path) -> list[Path]:
    """Write a new folder, with copies of the photos, boxes in their pixels, and any features.

    Returns:
        The photos that are missing or broken. Their annotations are written all the same.
    """
    if not dataset.has_boxes:
        raise DataError(f"{dataset.source} has no boxes, and COCO needs them.")
    with located(dataset.source):
        require_inside(photo for scenes in dataset.splits.values() for photo in scenes.photos or ())
    vocabulary, missing = dataset.vocabulary, []
    with staged_folder(folder, "convert", resume=False) as staging:
        for split, scenes in dataset.splits.items():
            (staging / split).mkdir()
            with located(dataset.source):
                alignment = align_photos(scenes)
            names = _file_names(scenes)
            for image, photo in enumerate(scenes.photos or ()):
                if np.isnan(alignment.pixels[image]).any():
                    missing.append(photo)
                else:
                    shutil.copyfile(photo, staging / split / names[image])
            for name, rows in ((FEATURES_FILE, scenes.features), (MAPS_FILE, scenes.maps)):
                if rows is not None:
                    write_rows(staging / split / name, rows)
            content = _records(scenes, names, alignment) | {
                "categories": _categories(vocabulary.classes),
                "rel_categories": _categories(vocabulary.predicates),
            }
            write_json(staging / split / FILE_NAME, content)
    return missing


def _file_names(scenes: Scenes) -> list[str]:
    """Return the images' names as distinct file names, each with a photo's extension."""
    names, taken = list(scenes.names), {FEATURES_FILE, MAPS_FILE}
    for image, photo in enumerate(scenes.photos or ()):
        if not names[image].lower().endswith(SUFFIXES):
            names[image] += photo_suffix(photo)
    return [safe_name(name, taken) for name in names]


def _categories(names: tuple[str, ...]) -> list[dict[str, Any]]:
    return [{"id": id_, "name": name} for id_, name in enumerate(names) if id_]


def _records(scenes: Scenes, names: list[str], alignment: Alignment) -> dict[str, Any]:
    """Return COCO's three tables, with ids that count from 1."""
    ids = np.arange(1, len(scenes) + 1)
    boxes = (scenes.boxes * np.repeat(alignment.scales, scenes.box_counts)[:, None]).round(4)
    boxes[:, 2:] = (boxes[:, 2:] - boxes[:, :2]).round(4)
    ends = scenes.relation_boxes() + 1
    images = _table(file_name=np.array(names), map_row=None if scenes.maps is None else ids - 1)
    # Write no size where it is unknown: a photo added later would be rescaled by a wrong one.
    listed = np.where(scenes.has_size[:, None], np.ceil(scenes.sizes), np.nan)
    sizes = np.where(np.isnan(alignment.pixels), listed, alignment.pixels)
    for image, (width, height) in zip(images, sizes, strict=True):
        if not np.isnan(width):
            image.update(width=int(width), height=int(height))
    return {
        "images": images,
        "annotations": _table(
            image_id=np.repeat(ids, scenes.box_counts),
            category_id=scenes.labels,
            bbox=boxes,
            area=boxes[:, 2:].prod(1).round(2),
            iscrowd=np.zeros(len(boxes), int),
            score=scenes.label_scores,
            feature_row=None if scenes.features is None else np.arange(len(boxes)),
        ),
        "rel_annotations": _table(
            image_id=np.repeat(ids, scenes.relation_counts),
            subject_id=ends[:, 0],
            object_id=ends[:, 1],
            predicate_id=scenes.relations[:, 2],
        ),
    }


def _table(**columns: np.ndarray | None) -> list[dict[str, Any]]:
    given = {key: column.tolist() for key, column in columns.items() if column is not None}
    rows = zip(*given.values(), strict=True)
    return [dict(zip(given, row, strict=True), id=id_) for id_, row in enumerate(rows, 1)]
