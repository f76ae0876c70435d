import numpy as np
import pytest

from labbook.errors import LabbookError
from labbook_vision.data import mirror_pairs
from labbook_vision.data.gtsrb_labels import read_labels
from labbook_vision.data.names import GTSRB_CLASSES
from labbook_vision.data.splits import SPLITS

CLASSES = (2, 14, 33)
TEST = {0: 33, 7: 2, 12: 14}


@pytest.fixture
def gtsrb(folder, picture, noise):
    """Three classes of five tracks of two frames, and three test images, in every layout."""
    training = {"official": "GTSRB/Final_Training/Images", "torchvision/gtsrb": "GTSRB/Training"}
    for number, track, frame in np.ndindex(len(CLASSES), 5, 2):
        label, name, pixels = CLASSES[number], f"{track:05}_{frame:05}", noise(9 + frame, 10, 3)
        picture(folder / f"kaggle/Train/{label}/{label:05}_{name}.png", pixels)
        for root, inner in training.items():
            picture(folder / root / inner / f"{label:05}/{name}.ppm", pixels)
    for number in TEST:
        pixels = picture(folder / f"kaggle/Test/{number:05}.png")
        for root in training:
            picture(folder / root / f"GTSRB/Final_Test/Images/{number:05}.ppm", pixels)
    picture(folder / "kaggle/Meta/2.png")
    (folder / "kaggle/Test/GT-final_test.csv").touch()
    rows = [f"8,{label},Test/{number:05}.png" for number, label in TEST.items()]
    (folder / "kaggle/Test.csv").write_text("\n".join(["Width,ClassId,Path", *rows]))
    rows = [f"{number:05}.ppm;8;{label}" for number, label in TEST.items()]
    for root in training:
        (folder / root / "GT-final_test.csv").write_text(
            "\n".join(["Filename;Width;ClassId", *rows])
        )
    return folder


def test_the_three_layouts_are_one_data_set(gtsrb, fresh, read):
    paths = ("kaggle", "official", "official/GTSRB", "torchvision", "torchvision/gtsrb")
    assert len({fresh(path).data.fingerprint for path in paths}) == 1
    images = read("official")
    assert images.class_names == ["speed limit 50", "stop", "turn right ahead"]
    assert images.labels[images.split("holdout")].tolist() == [2, 0, 1]


@pytest.mark.parametrize("path", ["kaggle", "kaggle/Train", "official/GTSRB/Final_Training"])
def test_a_track_stays_in_one_split(gtsrb, read, path):
    images = read(path)
    assert np.array_equal(images.splits[0:30:2], images.splits[1:30:2])
    assert all(len(images.split(name)) for name in SPLITS)


@pytest.mark.parametrize(
    ("file", "message"),
    [("Test.csv", "have no labels"), ("Test/00007.png", "1 test images that are missing.*00007")],
)
def test_a_missing_file_is_named(gtsrb, fresh, file, message):
    (gtsrb / "kaggle" / file).unlink()
    with pytest.raises(LabbookError, match=message):
        fresh("kaggle")


def test_a_changed_label_is_noticed(gtsrb, read):
    table = gtsrb / "kaggle/Test.csv"
    assert read("kaggle").labels[30] == 2
    table.write_text(table.read_text().replace(",33,", ",2,"))
    assert read("kaggle").labels[30] == 0
    table.write_text("ClassId,Path\n")
    with pytest.raises(LabbookError, match=r"has no row for .*00000\.png"):
        read("kaggle")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("ClassId,Path\r\n3,Test/00001.png\r\n,\r\n0,Test\\00002.png\r\n", "utf-8-sig"),
        ('sep=;\n"Filename";"ClassId"\n"00001.ppm";3,0\n"00002.ppm";0', "utf-8"),
        ("Étiquettes\n\n\tfile name\tClass ID\n\t00001.ppm\t3.0\n\t00002.ppm\t0\n", "utf-16"),
        ("Größe, PATH, classid\r9, 00001.png , 03\r9, 00002.png, 0\rTotal, , 3", "cp1252"),
    ],
)
def test_labels_as_spreadsheets_save_them(folder, text, encoding):
    (folder / "Test.csv").write_bytes(text.encode(encoding))
    assert read_labels(folder / "Test.csv") == {"00001": 3, "00002": 0}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Filename;Width\n1.ppm;3", "no header with ClassId"),
        ("Filename;ClassId\n1.ppm;43", 'Line 2 .* "43"'),
        ("Filename;ClassId\n1.ppm;1\n2.ppm;2.5", 'Line 3 .* "2.5"'),
        ("Filename;ClassId\n1.ppm", 'Line 2 .* ""'),
        ("Filename;ClassId\n1.ppm;1\n1.ppm;2", "Line 3 .* second class"),
    ],
)
def test_a_wrong_label_gets_its_line(folder, text, message):
    (folder / "Test.csv").write_text(text)
    with pytest.raises(LabbookError, match=message):
        read_labels(folder / "Test.csv")


def test_a_flip_confuses_four_pairs():
    pairs = [sorted(map(GTSRB_CLASSES.index, pair)) for pair in mirror_pairs(GTSRB_CLASSES)]
    assert pairs == [[19, 20], [33, 34], [36, 37], [38, 39]]
    assert mirror_pairs(["Keep_Left", "Keep_Right", "left"]) == [("Keep_Left", "Keep_Right")]
