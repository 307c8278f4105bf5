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


def _objects(image):
    return [
        ({"x": x1, "y": y1, "w": x2 - x1, "h": y2 - y1}, CLASSES[label - 1])
        for (x1, y1, x2, y2), label in zip(*image[:2], strict=True)
    ]


def scene_graphs(images=IMAGES):
    rows = [
        {
            "image_id": i,
            "objects": [
                {"object_id": 9 - j, "names": [name, "thing"], **box}
                for j, (box, name) in enumerate(_objects(image))
            ],
            "relationships": [
                {"subject_id": 9 - s, "predicate": PREDICATES[p - 1], "object_id": 9 - o}
                for s, o, p in image[2]
            ],
        }
        for i, image in enumerate(images)
    ]
    return {"scene_graphs.json": rows}


def gqa(images=IMAGES):
    def objects(image):
        found = [{"name": name, "relations": [], **box} for box, name in _objects(image)]
        for s, o, p in image[2]:
            found[s]["relations"].append({"name": PREDICATES[p - 1], "object": str(90 - o)})
        return {str(90 - j): each for j, each in enumerate(found)}

    size = {"width": 320, "height": 240}
    content = {str(i): {"objects": objects(image), **size} for i, image in enumerate(images)}
    return {"train_sceneGraphs.json": content}


def johnson(images=IMAGES):
    rows = [
        {
            "filename": f"{i}.jpg",
            "width": 320,
            "height": 240,
            "objects": [
                {"bbox": box, "names": [name + " 2" * (i > 0)]} for box, name in _objects(image)
            ],
            "relationships": [
                {"objects": [s, o], "relationship": PREDICATES[p - 1]} for s, o, p in image[2]
            ],
        }
        for i, image in enumerate(images)
    ]
    return {"sg_train_annotations.json": rows}


def psg(images=IMAGES):
    rows = [
        {
            "image_id": str(i),
            "file_name": f"train2017/{i}.jpg",
            "width": 320,
            "height": 240,
            "annotations": [
                {"bbox": list(box), "bbox_mode": 0, "category_id": label - 1}
                for box, label in zip(boxes, labels, strict=True)
            ],
            "relations": [[s, o, p - 1] for s, o, p in relations],
        }
        for i, (boxes, labels, relations) in enumerate(images)
    ]
    names = {"thing_classes": CLASSES[:2], "stuff_classes": CLASSES[2:]}
    names["predicate_classes"] = list(PREDICATES)
    return {"psg.json": {"data": rows, "test_image_ids": [], **names}}


def reltr(images=IMAGES):
    """As for Visual Genome, whose list of predicates starts with background."""
    (boxes,) = coco(images).values()
    del boxes["rel_categories"], boxes["rel_annotations"]
    relations = {str(10 * i): list(map(list, image[2])) for i, image in enumerate(images)}
    listed = {"train": relations, "rel_categories": ["__background__", *PREDICATES]}
    return {"rel.json": listed, "train.json": boxes}


def table(images=IMAGES, separator=","):
    """Return the text of a CSV file, which has no place for an image with no relations."""
    sides = [
        f"{role}_{side}" for role in ("subject", "object") for side in ("x1", "y1", "x2", "y2")
    ]
    rows = [["image", "subject", "predicate", "object", *sides]]
    for i, (boxes, labels, relations) in enumerate(images):
        for s, o, p in relations:
            words = CLASSES[labels[s] - 1], PREDICATES[p - 1], CLASSES[labels[o] - 1]
            rows.append([f"{i}.jpg", *words, *boxes[s], *boxes[o]])
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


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
