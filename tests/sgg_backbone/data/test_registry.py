import csv
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from sgg_backbone import DataError, Dataset, SceneGraph, Scenes, Vocabulary, load_dataset
from sgg_backbone.data import FORMATS, Format, formats, load_vocabulary
from tests.sgg_backbone.data import samples


def write_npz(folder):
    for number, (_, labels, relations) in enumerate(samples.IMAGES):
        rows = np.reshape(relations, (-1, 3))
        arrays = {"obj_labels": labels, "rel_pairs": rows[:, :2], "rel_labels": rows[:, 2]}
        np.savez(folder / f"{number}.npz", features=np.ones((len(labels), 2)), **arrays)


def write_sample(name, folder):
    """Write `samples.IMAGES`. A new JSON format needs a function of its name in `samples`."""
    if name == "npz":
        write_npz(folder)
    elif name == "table":
        (folder / "relations.csv").write_text(samples.table(), "utf-8")
    elif name == "vg150":
        samples.write_vg150(folder, samples.vg150_tables())
    else:
        samples.write(folder, getattr(samples, name)())


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_reads_its_own_files_and_no_others(tmp_path, name):
    write_sample(name, tmp_path)
    for choice in (None, name, FORMATS[name]):
        counts = load_dataset(tmp_path, choice).split("train").relation_counts.tolist()
        assert counts == ([2, 1] if name == "table" else [2, 0, 1])
        assert load_vocabulary(tmp_path, choice).num_classes == 3
    for other in FORMATS.keys() - {name}:
        with pytest.raises(DataError, match="holds no annotations"):
            load_dataset(tmp_path, other)


def read_table(files, source):
    with files[0].open(newline="") as file:
        ((subject, predicate, object_),) = csv.reader(file)
    graph = SceneGraph([[0, 0, 9, 9], [2, 0, 7, 3]], [1, 2], [[0, 1, 1]])
    vocabulary = Vocabulary.from_names([subject, object_], [predicate])
    return Dataset(vocabulary, {"train": Scenes.from_graphs([graph])}, str(source.path))


TABLE = Format("my table", lambda source: source.files(r".*\.triplet"), read_table)


@pytest.fixture
def table(tmp_path):
    (file := tmp_path / "one.triplet").write_text("person,wears,hat")
    return file


@pytest.mark.parametrize("name", ["vrd", "gqa", "johnson", "scene_graphs", "visual_genome"])
def test_a_file_is_read_past_the_start_that_it_is_recognised_by(tmp_path, name):
    samples.write(tmp_path, getattr(samples, name)(list(samples.IMAGES) * 40))
    assert load_dataset(tmp_path).split("train").relation_counts.tolist() == [2, 0, 1] * 40


def test_a_users_format_is_passed_as_an_object_or_registered(table, monkeypatch):
    assert load_dataset(table, TABLE).vocabulary.predicates[1:] == ("wears",)
    with pytest.raises(DataError, match="does not hold annotations"):
        load_dataset(table)
    monkeypatch.setitem(FORMATS, "mine", TABLE)
    samples.write(table.parent, samples.vrd())  # The user's format is tried first.
    for arguments in ([table], [table.parent], [table, "mine"]):
        assert load_dataset(*arguments).split("train").triplet_counts().tolist() == [[1, 1, 2, 1]]
        assert load_vocabulary(*arguments).classes[1:] == ("person", "hat")


def test_a_new_file_among_the_formats_is_registered_and_imported_only_when_used(table):
    (table.parent / "mine.py").write_text(f"from {__name__} import TABLE as FORMAT")
    program = f"""
import sys
from {formats.__name__} import __path__
__path__.append({str(table.parent)!r})
from sgg_backbone.data import FORMATS, load_dataset
assert "mine" in FORMATS and "numpy" not in sys.modules
print(load_dataset({str(table)!r}).vocabulary.predicates[1])
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "wears\n", result.stderr


def test_missing_empty_and_foreign_paths_get_the_list_of_formats(tmp_path, monkeypatch):
    monkeypatch.setitem(FORMATS, "mine", TABLE)
    (tmp_path / "empty").mkdir()
    for path, message in [
        (tmp_path / "nothing", "does not exist"),
        (tmp_path / "empty", "holds no annotations"),
        (samples.save(tmp_path / "settings.json", {"lr": 1}), "does not hold annotations"),
        (samples.save(tmp_path / "lists.json", {"sizes": [1, 2]}), "does not hold annotations"),
        (samples.save(tmp_path / "a.json", samples.reltr()["train.json"]), "does not hold"),
        (samples.save(tmp_path / "d.json", {"images": [], "annotations": []}), "does not hold"),
        (samples.save(tmp_path / "b.json", [{"caption": "a hat"}]), "does not hold annotations"),
        (samples.save(tmp_path / "c.csv", "name,price"), "does not hold annotations"),
    ]:
        with pytest.raises(DataError, match=message) as caught:
            load_dataset(path)
        assert all(each.description in str(caught.value) for each in FORMATS.values())


def test_a_folder_of_two_formats_is_refused(tmp_path):
    samples.write(tmp_path, samples.vrd() | samples.coco(name="annotations_test.json"))
    with pytest.raises(DataError, match=r"mixes formats.*annotations_train.*annotations_test"):
        load_dataset(tmp_path)


def test_wrong_formats_are_refused(table):
    with pytest.raises(ValueError, match=f"one of {', '.join(FORMATS)}, but is 'yaml'"):
        load_dataset(table, "yaml")
    with pytest.raises(TypeError, match="must be a Format"):
        load_dataset(table, read_table)
    with pytest.raises(TypeError, match="my table must return a Dataset, but returned dict"):
        load_dataset(table, replace(TABLE, read=lambda files, source: {}))
