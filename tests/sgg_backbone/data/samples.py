"""One small set of scenes, written in each format without the product's help."""

import json

import h5py
import numpy as np

CLASSES = ["person", "café table", "hat"]
PREDICATES = ["wears", "next to"]
# Each image: boxes (x1, y1, x2, y2), labels, relations. Boxes are in order of first mention.
IMAGES = [
    (
        [[10, 20, 110, 220], [30, 10, 70, 40], [120, 90, 300, 200]],
        [1, 3, 2],
        [[0, 1, 1], [2, 0, 2]],
    ),
    ([], [], []),
    ([[0, 0, 50, 60], [40, 8, 90, 70]], [2, 1], [[0, 1, 2]]),
]


def as_lists(scenes):
    return [(g.boxes.tolist(), g.labels.tolist(), g.relations.tolist()) for g in scenes]


def save(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, ensure_ascii=False, indent=1), encoding, newline="\r\n")
    return path


def write(folder, files, encoding="utf-8"):
    for name, content in files.items():
        save(folder / name, content, encoding)
    return folder


def _relations(image, describe):
    boxes, labels, relations = image
    ends = [describe(i, *box, labels[i]) for i, box in enumerate(boxes)]
    return [(dict(ends[s]), p, dict(ends[o])) for s, o, p in relations]


def vrd(images=IMAGES):
    def describe(_, x1, y1, x2, y2, label):
        return {"category": label - 1, "bbox": [y1, y2, x1, x2]}

    annotations = {
        f"{i}.jpg": [
            {"subject": s, "predicate": p - 1, "object": o}
            for s, p, o in _relations(image, describe)
        ]
        for i, image in enumerate(images)
    }
    return {
        "annotations_train.json": annotations,
        "objects.json": list(CLASSES),
        "predicates.json": list(PREDICATES),
    }


def visual_genome(images=IMAGES):
    def describe(i, x1, y1, x2, y2, label):
        name = {"name": CLASSES[label - 1]} if i % 2 else {"names": [CLASSES[label - 1]]}
        return {"object_id": 7 + i, "x": x1, "y": y1, "w": x2 - x1, "h": y2 - y1, **name}

    rows = [
        {
            "image_id": i,
            "relationships": [
                {"subject": s, "predicate": PREDICATES[p - 1], "object": o}
                for s, p, o in _relations(image, describe)
            ],
        }
        for i, image in enumerate(images)
    ]
    return {"relationships.json": rows}


def coco(images=IMAGES, name="train/_annotations.coco.json"):
    """Ids have gaps, and start at 0 in some tables."""
    content = {
        "categories": [{"id": 5 * i, "name": n} for i, n in enumerate(CLASSES)][::-1],
        "rel_categories": [{"id": 3 + i, "name": n} for i, n in enumerate(PREDICATES)],
        "images": [],
        "annotations": [],
        "rel_annotations": [],
    }
    for i, (boxes, labels, relations) in enumerate(images):
        owner = {"image_id": 10 * i}
        content["images"].append(
            {"id": 10 * i, "file_name": f"{i}.jpg", "width": 320, "height": 240}
        )
        for j, (x1, y1, x2, y2) in enumerate(boxes):
            box = {"category_id": 5 * (labels[j] - 1), "bbox": [x1, y1, x2 - x1, y2 - y1]}
            content["annotations"].append({"id": 1000 * i + j, **box, **owner})
        for s, o, p in relations:
            ends = {"subject_id": 1000 * i + s, "object_id": 1000 * i + o}
            content["rel_annotations"].append({"predicate_id": 2 + p, **ends, **owner})
    return {name: content}


def vg150_tables(images=IMAGES):
    tables = {"split": np.zeros(len(images), int)}
    for kind, column in (("box", 0), ("rel", 2)):
        counts = np.array([len(image[column]) for image in images])
        tables[f"img_to_first_{kind}"] = np.where(counts, counts.cumsum() - counts, -4242)
        tables[f"img_to_last_{kind}"] = np.where(counts, counts.cumsum() - 1, -4242)
    boxes = np.array([box for image in images for box in image[0]]).reshape(-1, 4)
    relations = [
        (s + first, o + first, p)
        for image, first in zip(images, tables["img_to_first_box"], strict=True)
        for s, o, p in image[2]
    ]
    relations = np.array(relations, int).reshape(-1, 3)
    return tables | {
        "boxes_1024": np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]),
        "labels": np.array([label for image in images for label in image[1]], int)[:, None],
        "relationships": relations[:, :2],
        "predicates": relations[:, 2:],
    }


def write_vg150(folder, tables):
    dictionary = {
        "label_to_idx": {name: i for i, name in enumerate(CLASSES, 1)},
        "predicate_to_idx": {name: i for i, name in enumerate(PREDICATES, 1)},
    }
    save(folder / "VG-SGG-dicts-with-attri.json", dictionary)
    with h5py.File(folder / "VG-SGG-with-attri.h5", "w") as file:
        file.update(tables)
    return folder


def put(content, place, value):
    for key in place[:-1]:
        content = content[key]
    if value is ...:
        del content[place[-1]]
    else:
        content[place[-1]] = value


def places(content, start=()):
    keys = content if isinstance(content, dict) else range(len(content))
    for key in keys:
        yield (*start, key)
        if isinstance(content[key], dict | list):
            yield from places(content[key], (*start, key))


JUNK = [
    ...,
    None,
    True,
    -1,
    0,
    2,
    1.5,
    1e39,
    10**30,
    float("nan"),
    "",
    "\0",
    "x" * 300,
    [],
    [1],
    {},
]
