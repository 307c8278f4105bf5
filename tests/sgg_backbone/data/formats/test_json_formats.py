import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sgg_backbone import DataError, load_dataset
from sgg_backbone.data import inspect_dataset
from sgg_backbone.graphs import MAX_BOXES
from tests.sgg_backbone.data import samples
from tests.sgg_backbone.data.samples import CLASSES, IMAGES, JUNK, PREDICATES, places, put, write

MAKERS = [samples.vrd, samples.coco, samples.visual_genome]
MAKERS += [samples.scene_graphs, samples.gqa, samples.johnson, samples.psg, samples.reltr]
COCO, VRD, RAW = "train/_annotations.coco.json", "annotations_train.json", "relationships.json"
GRAPHS, GQA, JOHNSON = "scene_graphs.json", "train_sceneGraphs.json", "sg_train_annotations.json"


def in_words(images, classes=("", *CLASSES), predicates=("", *PREDICATES)):
    return [
        (boxes, [classes[i] for i in labels], [(s, o, predicates[p]) for s, o, p in relations])
        for boxes, labels, relations in images
    ]


def read(path, split="train"):
    dataset = load_dataset(path)
    names = dataset.vocabulary
    return in_words(samples.as_lists(dataset.split(split)), names.classes, names.predicates)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("make", MAKERS)
def test_folder_and_file_give_the_scenes(tmp_path, make, encoding):
    write(tmp_path, make(), encoding)
    assert read(tmp_path) == read(tmp_path / next(iter(make()))) == in_words(IMAGES)


@pytest.mark.parametrize("make", MAKERS)
@settings(max_examples=5)
@given(data=st.data())
def test_numbers_may_be_strings_or_floats_beside_unknown_keys(tmp_path_factory, make, data):
    files = make()
    for place in list(places(files)):
        parent = files
        for key in place[:-1]:
            parent = parent[key]
        if isinstance(value := parent[place[-1]], int):
            parent[place[-1]] = data.draw(st.sampled_from([value, float(value), f" {value}"]))
            if isinstance(parent, dict):
                parent["comment"] = {"by": None}
    assert read(write(tmp_path_factory.mktemp("data"), files)) == in_words(IMAGES)


@pytest.mark.parametrize("make", MAKERS)
@settings(max_examples=80)
@given(data=st.data())
def test_any_damage_gives_a_result_or_names_the_file(tmp_path_factory, make, data):
    files = make()
    place = data.draw(st.sampled_from(list(places(files))))
    put(files, place, data.draw(st.sampled_from(JUNK)))
    folder = write(tmp_path_factory.mktemp("data"), files)
    try:
        outcome = inspect_dataset(load_dataset(folder))
    except DataError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert str(folder) in outcome
    elif len(place) > 3 and make in MAKERS[:3]:  # Damage within a record loses no relation.
        assert outcome["splits"]["train"]["relations"] == 3 - (place[-2] == "relationships")


@pytest.mark.parametrize(
    ("make", "place", "value", "message"),
    [
        (samples.vrd, (VRD, "0.jpg", 1, "predicate"), 2, r"'0.jpg', relation 1: predicate 2"),
        (samples.vrd, (VRD, "2.jpg", 0, "object", "category"), -1, "relation 0: category -1"),
        (samples.vrd, (VRD, "2.jpg", 0, "object", "category"), 1.5, "category.*1.5"),
        (samples.vrd, (VRD, "2.jpg", 0, "object", "bbox", 1), float("inf"), "box 1 is not finite"),
        (samples.vrd, (VRD, "2.jpg", 0, "object", "bbox", 1), 0, "negative width or height"),
        (samples.vrd, (VRD, "2.jpg", 0, "subject"), ..., r"'2.jpg'\]\[0\]\['subject'\].*required"),
        (samples.vrd, ("objects.json",), ..., "is missing"),
        (samples.coco, (COCO, "annotations", 1, "image_id"), 4, r"annotations\[1\] has image_id 4"),
        (samples.coco, (COCO, "annotations", 1, "category_id"), 4, "category_id 4"),
        (samples.coco, (COCO, "annotations", 1, "id"), 0, "repeats the id 0"),
        (samples.coco, (COCO, "annotations", 3, "bbox", 0), float("nan"), "'2.jpg', box 0 is not"),
        (samples.coco, (COCO, "images", 1, "id"), 0, "repeats the id 0"),
        (samples.coco, (COCO, "categories", 0, "id"), 0, "repeats the id 0"),
        (samples.coco, (COCO, "rel_annotations", 0, "object_id"), 2000, "object_id 2000.*'0.jpg'"),
        (samples.coco, (COCO, "rel_annotations", 0, "predicate_id"), 0, "predicate_id 0"),
        (samples.coco, (COCO, "rel_annotations"), ..., "rel_annotations.*required"),
        (samples.visual_genome, (RAW, 2, "image_id"), 0, "image 2: the image_id 0 is repeated"),
        (samples.visual_genome, (RAW, 2, "relationships", 0, "object", "w"), ..., "image 2.*'w'"),
        (samples.scene_graphs, (GRAPHS, 2, "objects", 0, "h"), ..., "image 2.*'h'"),
        (samples.gqa, (GQA, "2", "objects", "90", "x"), "left", "image '2'.*'x'.*'left'"),
        (samples.johnson, (JOHNSON, 2, "relationships", 0, "objects", 1), 2, "image 2.*0 and 2"),
        (samples.psg, ("psg.json", "data", 2, "relations", 0, 0), -1, "image 2.*boxes -1 and 1"),
        (samples.psg, ("psg.json", "data", 2, "relations", 0, 2), 2, "image 2: predicate 2"),
        (samples.psg, ("psg.json", "data", 0, "annotations", 1, "bbox_mode"), 1, "bbox_mode 0"),
    ],
)
def test_errors_name_the_file_the_record_and_the_cause(tmp_path, make, place, value, message):
    files = make()
    put(files, place, value)
    with pytest.raises(DataError, match=f"{place[0]}.*{message}"):
        load_dataset(write(tmp_path, files))


@pytest.mark.parametrize("make", MAKERS)
def test_cut_off_and_legacy_encoded_files(tmp_path, make):
    with pytest.raises(DataError, match="Save it as UTF-8"):
        load_dataset(write(tmp_path, make(), "cp1252"))
    file = write(tmp_path, make()) / next(iter(make()))
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(DataError, match=f"{file.name}.*cut off"):
        load_dataset(tmp_path)


def test_too_many_boxes(tmp_path):
    crowd = ([[0, 0, 1, 1]] * (MAX_BOXES + 1), [1] * (MAX_BOXES + 1), [])
    with pytest.raises(DataError, match=f"'0.jpg' has 513 boxes; the limit is {MAX_BOXES}"):
        load_dataset(write(tmp_path, samples.coco([crowd])))


def test_vrd_sizes_come_from_the_list_then_the_photo_then_the_boxes(tmp_path):
    sizes = {"train_image_metadata.json": {"0.gif": {"width": 640, "height": 480}}}
    (tmp_path / "sg_train_images").mkdir()
    Image.new("RGB", (33, 22)).save(tmp_path / "sg_train_images" / "1.jpg")
    scenes = load_dataset(write(tmp_path, samples.vrd() | sizes)).split("train")
    assert scenes.sizes.tolist() == [[640, 480], [33, 22], [90, 70]]
    assert scenes.photos[2] == tmp_path / "sg_train_images" / "2.jpg"


def test_coco_splits_are_joined_by_name_not_by_id(tmp_path):
    other = samples.coco(name="Valid/Annotations.JSON")
    content = other["Valid/Annotations.JSON"]
    for category in content["categories"]:
        category.update(id=20 - category["id"], name=f" {category['name'].upper()} ")
    for box in content["annotations"]:
        box["category_id"] = 20 - box["category_id"]
    content["categories"].append({"id": 0, "name": "__background__"})
    write(tmp_path, samples.coco() | other | {"train/notes.json": {}})
    assert load_dataset(tmp_path).vocabulary.num_classes == 3
    assert read(tmp_path, "val") == in_words(IMAGES)


def test_coco_ids_may_restart_in_each_image_if_relations_name_their_image(tmp_path):
    files = samples.coco()
    for box in files[COCO]["annotations"]:
        box["id"] %= 1000
    files[COCO]["rel_annotations"][2].update(subject_id=0, object_id=1)
    assert read(write(tmp_path, files)) == in_words(IMAGES)
    del files[COCO]["rel_annotations"][2]["image_id"]
    with pytest.raises(DataError, match="exactly one image"):
        load_dataset(write(tmp_path, files))


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("test-project/a.json", "train"),
        ("val2017/a.json", "val"),
        ("train/instances_test.json", "test"),
    ],
)
def test_a_lone_files_split(tmp_path, name, split):
    write(tmp_path, samples.coco(name=name))
    assert list(load_dataset(tmp_path / name).splits) == [split]


def test_two_files_for_one_split_are_refused(tmp_path):
    write(tmp_path, samples.coco(name="a.json") | samples.coco(name="b.json"))
    with pytest.raises(DataError, match="both be the train split"):
        load_dataset(tmp_path)


def test_visual_genome_names_are_normalised_and_blank_ones_counted(tmp_path):
    files = samples.visual_genome()
    relations = files[RAW][2]["relationships"]
    relations[0]["predicate"], relations[0]["object"]["name"] = " NEXT  TO", "Person "
    relations.append(relations[0] | {"predicate": " "})
    assert read(write(tmp_path, files)) == in_words(IMAGES)
    summary = inspect_dataset(load_dataset(tmp_path))
    assert (summary["splits"]["train"]["relations"], summary["num_predicates"]) == (4, 2)
    assert "blank name" in summary["suspects"][0]["problem"]


@pytest.mark.parametrize(
    ("make", "folder"),
    [
        (samples.vrd, "images"),
        (samples.coco, "train"),
        (samples.visual_genome, "VG_100K"),
        (samples.gqa, "images"),
        (samples.johnson, "sg_train_images"),
        (samples.psg, "coco/train2017"),
        (samples.reltr, "images"),
    ],
)
def test_photos_are_found_in_another_letter_case(tmp_path, make, folder):
    (write(tmp_path, make()) / folder).mkdir(exist_ok=True, parents=True)
    for name in ("0.JPG", "1.jpg", "1.JPG", "2.Jpg", "2.JPG"):
        (tmp_path / folder / name).touch()
    photos = load_dataset(tmp_path).split("train").photos
    assert photos == tuple(tmp_path / folder / name for name in ("0.JPG", "1.jpg", "2.jpg"))


def test_a_photos_name_may_be_a_path_from_another_system(tmp_path):
    files = samples.coco()
    files[COCO]["images"][0]["file_name"] = "day 1\\café.jpg"
    (write(tmp_path, files) / "train/day 1").mkdir()
    (photo := tmp_path / "train/day 1/cafe\u0301.jpg").touch()
    assert load_dataset(tmp_path).split("train").photos[0] == photo


@pytest.mark.parametrize(
    ("make", "others"),
    [
        (samples.scene_graphs, ["attributes.json", "synsets.json"]),
        (samples.gqa, ["train_balanced_questions.json"]),
        (samples.psg, ["psg_train_val.json", "psg_val_test.json"]),
        (samples.johnson, []),
        (samples.vrd, ["sg_train_annotations.json"]),
    ],
)
def test_the_publishers_other_files_are_passed_over(tmp_path, make, others):
    assert read(write(tmp_path, make() | dict.fromkeys(others, 0))) == in_words(IMAGES)


def test_scene_graphs_keep_unrelated_objects_and_count_relations_to_unlisted_ones(tmp_path):
    files = samples.scene_graphs()
    files[GRAPHS][2]["relationships"][0]["object_id"] = 1
    assert read(write(tmp_path, files))[2] == (IMAGES[2][0], ["café table", "person"], [])
    assert [each[:3] for each in load_dataset(tmp_path).omissions] == [("train", "relations", 1)]


def test_gqa_relations_may_be_listed_by_id(tmp_path):
    files = samples.gqa()
    chair = files[GQA]["0"]["objects"]["90"]
    chair["relations"] = {"7": chair["relations"][0]}
    files["val_sceneGraphs.json"] = files[GQA]
    assert read(write(tmp_path, files), "val") == in_words(IMAGES)


def test_psg_has_its_listed_test_split_and_counts_a_repeated_relation_once(tmp_path):
    files = samples.psg()
    files["psg.json"]["test_image_ids"] = [2]
    files["psg.json"]["data"][2]["relations"] *= 2
    assert read(write(tmp_path, files)) == in_words(IMAGES[:2])
    assert read(tmp_path, "test") == in_words(IMAGES[2:])
    assert [each[:3] for each in load_dataset(tmp_path).omissions] == [("test", "relations", 1)]


def test_reltr_predicates_index_their_list_and_boxes_the_images_own(tmp_path):
    files = samples.reltr()
    listed, boxes = files["rel.json"], files["train.json"]["annotations"]
    # Open Images' list has no background, so 0 is a predicate.
    listed["rel_categories"].pop(0)
    listed["test"] = {i: [[s, o, p - 1] for s, o, p in r] for i, r in listed.pop("train").items()}
    boxes.insert(1, boxes.pop(3))
    files["test.json"] = files.pop("train.json")
    assert read(write(tmp_path, files), "test") == in_words(IMAGES)
    assert read(tmp_path / "test.json", "test") == in_words(IMAGES)
    listed["test"]["20"][0][1] = 2
    with pytest.raises(DataError, match=r"image 20 of 'test' in rel.json: relation 0 .* has 2"):
        load_dataset(write(tmp_path, files))
    (tmp_path / "test.json").unlink()
    with pytest.raises(DataError, match=r"the boxes are in train\.json"):
        load_dataset(tmp_path)


def test_no_image_is_lost_to_a_stray_space(tmp_path):
    files = samples.vrd()
    files[VRD]["0.jpg "] = []
    with pytest.raises(DataError, match="differ only in the spaces"):
        load_dataset(write(tmp_path, files))


def test_invisible_characters_are_no_part_of_a_name(tmp_path):
    names = ["\ufeffperson", "café\u200b table\uffff", "\u202ehat\x9b"]
    assert read(write(tmp_path, samples.vrd() | {"objects.json": names})) == in_words(IMAGES)
