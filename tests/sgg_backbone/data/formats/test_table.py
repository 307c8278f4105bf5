import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sgg_backbone import DataError, load_dataset
from tests.sgg_backbone.data import samples
from tests.sgg_backbone.data.formats.test_json_formats import in_words, read

EXPECTED = in_words(samples.IMAGES[::2])
HEADER = samples.table([])
OPEN_IMAGES = """\
ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,RelationshipLabel
00ab,/m/01,/m/02,0.125,0.5,0.25,1,0,0.75,0.5,0.625,holds
00ab,/m/01,/m/09,0.125,0.5,0.25,1,0.125,0.5,0.25,1,is
00ab,/m/02,/m/01,0,0.75,0.5,0.625,0.125,0.5,0.25,1,on
"""


def saved(folder, text, name="relations.csv", encoding="utf-8", newline="\n"):
    (folder / name).write_text(text, encoding, newline=newline)
    return folder / name


@pytest.mark.parametrize("style", [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
@pytest.mark.parametrize("separator", [",", " ; ", "\t"])
def test_a_table_as_spreadsheets_save_it(tmp_path, separator, style):
    text = "My relations, by me\n\n" + samples.table(separator=separator).title() + separator * 11
    file = saved(tmp_path, text, "relations.csv", *style)
    assert read(file) == read(tmp_path) == EXPECTED


def test_a_name_typed_another_way_is_the_same_object(tmp_path):
    text = samples.table().replace("person", "\uff50erson.", 1)
    assert read(saved(tmp_path, text)) == EXPECTED


def test_columns_go_by_name_and_may_give_sizes_and_splits(tmp_path):
    text = (
        "Split;Object;object_xmin;object_xmax;object_ymin;object_ymax;File name;Relation;Subject;"
        "subject_x;subject_y;subject_w;subject_h;width;height;note\n"
        "Validation;hat;1,250;5;2;6,5;a.png;wears;man;1;2;10;20;64;48;\n"
        "train;hat;1;5;2;6;a.png;wears;man;1;2;10;20;32;48;x\n"
    )
    boxes = [[1, 2, 11, 22], [1.25, 2, 5, 6.5]]
    assert read(saved(tmp_path, text), "val") == [(boxes, ["man", "hat"], [(0, 1, "wears")])]
    assert load_dataset(tmp_path).split("train").sizes.tolist() == [[32, 48]]


def test_an_image_typed_another_way_is_the_same_image(tmp_path):
    for spelling in ("0", "0.JPG"):
        first, last = samples.table().rsplit("0.jpg", 1)
        assert read(saved(tmp_path, first + spelling + last)) == EXPECTED


def test_names_come_before_ids_and_boxes_may_be_centred(tmp_path):
    header = "Subset,image,subject,subject_name,predicate,predicate_name,object,object_name"
    header += "".join(f",{r}_{s}" for r in ("subject", "object") for s in ("cx", "cy", "w", "h"))
    text = f"{header}\ntest,a,3,man,7,on,4,horse,0.75,0.5,0.5,1,0.5,0.5,0.25,0.25"
    boxes = [[512, 0, 1024, 1024], [384, 384, 640, 640]]
    assert read(saved(tmp_path, text), "test") == [(boxes, ["man", "horse"], [(0, 1, "on")])]
    with pytest.raises(DataError, match="only if they are its centre"):
        load_dataset(saved(tmp_path, text.replace("_c", "_")))


@pytest.mark.parametrize("header", ["", "LabelName,DisplayName\n"])
def test_open_images(tmp_path, header):
    saved(tmp_path, OPEN_IMAGES, "oidv6-validation-annotations-vrd.csv")
    saved(tmp_path, header + '/m/01,Man\n/m/02,"Cup, large"\n', "class-descriptions-boxable.csv")
    fractions = np.array([[0.125, 0.25, 0.5, 1], [0, 0.5, 0.75, 0.625]])
    words = ["man", "cup, large"], [(0, 1, "holds"), (1, 0, "on")]
    assert read(tmp_path, "val") == [((1024 * fractions).tolist(), *words)]
    assert [each[:3] for each in load_dataset(tmp_path).omissions] == [("val", "relations", 1)]

    (tmp_path / "validation").mkdir()
    Image.new("RGB", (80, 40)).save(photo := tmp_path / "validation" / "00ab.jpg")
    assert read(tmp_path, "val") == [((fractions * [80, 40, 80, 40]).tolist(), *words)]
    assert load_dataset(tmp_path).split("val").photos == (photo,)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "lists no relation"),
        (HEADER.replace("predicate", "verb"), "has no predicate"),
        ("image,subject,predicate,object\na,man,on,horse", "needs the columns subject_x1"),
        (HEADER.replace("\n", ",Object\n"), "two columns are named 'object'"),
        (HEADER + "a,man, ,horse,0,0,5,5,0,0,9,9", "line 2: predicate is empty"),
        (HEADER + "a,man,on,horse,0,0,5,5,0,0,9", "line 2: a number"),
        (HEADER + "a,man,on,horse,0,0,5,5,0,0,9,9,9", "line 2: 13 cells"),
        (HEADER + "a,man,on,horse,6,0,5,5,0,0,9,9", "'a.jpg', box 0 .*negative width"),
        (HEADER + "a,man,on,horse,0,0,5,nan,0,0,9,9", "'a.jpg', box 0 is not finite"),
        (HEADER + 'a,man,on,horse,0,0,5.5,"1,250",0,0,9,9', "'1,250' in line 2 may be"),
        ((HEADER + "a,man,on,horse,0,0,5,1.250,0,0,9,9").replace(",", ";"), "'1.250' in line 2"),
        (
            f"image_id,{HEADER}1,a,man,on,cow,0,0,5,5,0,0,9,9\n2,a,man,on,cow,0,0,5,5,0,0,9,9",
            "line 3: image 'a' had another image_id",
        ),
        (f"split,{HEADER}dev,a,man,on,horse,0,0,5,5,0,0,9,9", "line 2: the split must be"),
    ],
)
def test_errors_name_the_file_the_line_and_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=f"relations.csv.*{message}"):
        load_dataset(saved(tmp_path, text))


@settings(max_examples=100)
@given(place=st.integers(0, 280), junk=st.binary(max_size=3) | st.sampled_from([b'"', b",", b"\n"]))
def test_stray_bytes_lose_no_relation_or_name_the_file(tmp_path_factory, place, junk):
    content, file = samples.table().encode(), tmp_path_factory.getbasetemp() / "stray.csv"
    file.write_bytes(content[:place] + junk + content[place:])
    try:
        outcome = len(load_dataset(file).split("train").relations)
    except DataError as error:
        outcome = str(error)
    assert outcome == 3 or "stray.csv" in outcome
