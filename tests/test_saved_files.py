"""Recordings as people, spreadsheets and other systems save them."""

import unicodedata

import cv2
import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from test_recording import contents, edit

from occstream import InputError, load_scenes
from occstream.data.boxes import BOX_COLUMNS, read_boxes
from occstream.data.classes import ClassSet
from occstream.data.images import read_image
from occstream.data.tables import Table, whole_number

TIMES = st.integers(10**18, 2**63 - 1)


@given(
    rows=st.lists(st.tuples(TIMES, st.floats(-1e7, 1e7), st.floats(-1, 1)), min_size=1, max_size=4),
    order=st.permutations(range(3)),
    separator=st.sampled_from(",;\t| "),
    mark=st.sampled_from(".,"),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    title=st.sampled_from(["", "Drive 7\n", "The timestamp x y table\n", "# timestamp x y, as logged\n\n"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_a_table_reads_back_however_it_is_saved(
    tmp_path_factory, rows, order, separator, mark, end, title, case, encoding
):
    def cell(value):
        text = case(str(value)).replace(".", mark)
        return f'"{text}"' if separator in text else text

    lines = (separator.join(cell(row[place]) for place in order) + end for row in [("timestamp", "x", "y"), *rows])
    (path := tmp_path_factory.getbasetemp() / "saved.csv").write_text(title + "".join(lines), encoding, newline="")
    table = Table(path, ["timestamp", "x", "y"])
    assert list(zip(table.timestamps().tolist(), *table.numbers("x", "y").T, strict=True)) == rows


@given(TIMES)
def test_a_timestamp_is_exact_in_any_full_notation_and_refused_in_a_short_one(time):
    digits = str(time)
    assert {whole_number(text) for text in (digits, f"{time}.000000", f"{digits[0]}.{digits[1:]}e+18")} == {time}
    for text in (f"{time:.5E}", f"{digits[:10]}.{digits[10:]}1", f"{time:,}"):
        with pytest.raises(ValueError):
            whole_number(text)


def test_numpys_own_text_files_are_read(tmp_path):
    row = [2**60, 7, 1, 1234.5, 0, 0, 4, 2, 1, 0]
    np.savetxt(tmp_path / "boxes.csv", [row], header=" ".join(BOX_COLUMNS))
    times, boxes = read_boxes(tmp_path / "boxes.csv", toy.CLASSES)
    assert [times[0], boxes.ids[0], boxes.classes[0], *boxes.centres[0]] == row[:6]


def test_a_class_named_by_a_number_is_not_taken_for_an_id(tmp_path):
    (tmp_path / "boxes.csv").write_text(",".join(BOX_COLUMNS) + "\n5,1,1,0,0,0,1,1,1,0\n")
    assert read_boxes(tmp_path / "boxes.csv", ClassSet(("1", "2"), (0, 1), ()))[1].classes.tolist() == [0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('x,note\n1,"5 inch\n2,\n3,\n', "line 2 has a stray quotation mark"),
        ("x;note\n999.5;\n1,234;\n", "line 3: x is '1,234'; .* no thousands separator"),
        ("x;note\n999,5;\n1.234;\n", "line 3: x is '1.234'; .* no thousands separator"),
        ("x\n1e300\n", "line 2: x is '1e300'; expected a finite number within"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, text, message):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=f"table.csv: {message}"):
        Table(tmp_path / "table.csv", ["x"]).numbers("x")


def test_frames_that_a_spreadsheet_cut_to_15_digits_keep_their_labels(copy, scene):
    times = scene.timestamps_ns[1:].tolist()
    (copy / "frames.csv").write_text("timestamp\n" + "".join(f"{time // 10**4}0000\n" for time in times))
    assert load_scenes(copy)[0].timestamps_ns.tolist() == times


def test_names_in_another_case_with_accents_and_among_stray_files(recording, copy, scene):
    typed, stored = (unicodedata.normalize(form, "arrière cour") for form in ("NFC", "NFD"))
    edit(copy / "rig.yaml", lambda text: text.replace("version: 1", "Version: 1.0"))
    (copy / "rig.yaml").write_bytes((copy / "rig.yaml").read_bytes().replace(b"back:", f"{typed}:".encode()))
    (copy / "images/back").rename(copy / "images" / stored)
    for path in list((copy / "images/front").iterdir()):
        path.rename(path.with_suffix(".PNG")).with_name(f"._{path.name}").touch()
    for path in list(copy.iterdir()):
        for stray in (".DS_Store", "Thumbs.db") if path.is_dir() else ():
            (path / stray).touch()
        path.rename(path.with_name(path.name.upper()))
    folder = copy.rename(copy.with_name(stored))
    (found,) = load_scenes(folder.parent, [typed])
    assert contents(folder) == contents(recording) and found.has_labels(0) and found.points(0) is not None
    assert np.array_equal(found[0].images[typed], scene[0].images["back"]) and len(found[0].images) == 4


def test_two_cameras_never_share_a_folder(copy):
    edit(copy / "rig.yaml", lambda text: text.replace("back:", "Front:"))
    with pytest.raises(InputError, match="no images for Front, but has folders back"):
        contents(copy)


def test_boxes_and_sweeps_in_microseconds_are_not_left_out_in_silence(copy, caplog):
    edit(copy / "boxes.csv", lambda text: text.replace("789,", ","))
    for path in list((copy / "lidar").iterdir()):
        path.rename(path.with_stem(path.stem[:-3]))
    (scene,) = load_scenes(copy)
    assert not len(scene.boxes(0).ids) and not len(scene.boxes(1).ids) and scene.points(0) is None
    assert caplog.text.count("boxes.csv: is left out") == caplog.text.count("lidar: is left out") == 1


def test_grey_deep_and_transparent_images(tmp_path, caplog):
    def read(stored):
        cv2.imwrite(str(tmp_path / "image.png"), stored)
        return read_image(tmp_path / "image.png")

    bgr = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    grey = bgr[..., :1]
    for stored, expected in (
        (grey, grey.repeat(3, 2)),
        (bgr, bgr[..., ::-1]),
        (np.dstack([bgr, grey]), bgr[..., ::-1]),
    ):
        assert np.array_equal(read(stored), expected) and np.array_equal(read(stored * np.uint16(257)), expected)
    assert not caplog.text
    read(bgr * np.uint16(16))
    assert "scale them to 16" in caplog.text
