import json
import shutil
from pathlib import Path

import pytest

from labbook.errors import UsageError

NAMES = ("cat", "dog")
CLEAN = {f"images/{n}.png": NAMES[n % 2] for n in range(12)}


def write(name, header, row, numbers=range(12), encoding="utf-8", end="\n"):
    rows = [row.format(n=n, name=NAMES[n % 2], k=n % 2, j=1 - n % 2) for n in numbers]
    Path("data", name).write_bytes(end.join([*header, *rows]).encode(encoding))


def labels(found):
    return {file: name for file, (name, _) in found.items()}


def holdout(found):
    return {file for file, (_, held_out) in found.items() if held_out}


@pytest.fixture
def images(tree):
    tree("images", names=range(12))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (["file,label"], "{n}.png,{name}"),
        (["\ufeffLabel;File Name", ";"], '"{name}";"images\\{n}.PNG"'),
        (["Photos of pets, by file", "", "# checked twice", "id\tbreed"], "{n}\t{name}"),
        ([",image_id,width,dx"], "{n},00{n},8,{name}"),
        (["path , animal"], "/home/someone/images/{n}.jpg , {name} "),
        (["Bild|Tier"], "{n}.png|{name}"),
        ([], "./images/{n}.png {name}"),
        (["filename, cat, dog"], "{n}.png, {j}, {k}.0"),
        (["id,image,class_id,class_name"], "{k}{n},{n}.png,{k},{name}"),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_table_as_people_save_it(images, found, header, row, end):
    write("labels.csv", header, row, end=end)
    assert labels(found()) == CLEAN


def test_the_fingerprint_is_that_of_the_same_class_folders(tree, fresh):
    tree("cat", "dog")
    shutil.copytree("data", "sorted")
    rows = [f"{name}/{n}.png,{name}" for n in range(6) for name in NAMES]
    Path("data/labels.csv").write_text("\n".join(["file,label", *reversed(rows)]))
    assert (
        len({fresh(path).data.fingerprint for path in ("sorted", "data", "data/labels.csv")}) == 1
    )


def test_paths_tell_files_of_one_name_apart(tree, found):
    tree(*(f"case{n}/images" for n in range(12)), names=["scan"])
    write(
        "labels.csv",
        ["path,label", "(file),(class)"],
        "D:\\study\\case{n}\\images\\scan.png,{name}",
    )
    assert labels(found()) == {f"case{n}/images/scan.png": NAMES[n % 2] for n in range(12)}


def test_kaggles_test_images_have_the_same_names_but_no_labels(tree, found):
    tree("train_images", "test_images", names=range(12))
    write("train.csv", ["id,label"], "{n},{name}")
    write("test.csv", ["id"], "{n}")
    write("sample_submission.csv", ["id,label"], "{n},cat")
    assert labels(found()) == {f"train_{file}": name for file, name in CLEAN.items()}
    write("test.csv", ["id,label"], "{n},dog")  # a placeholder
    assert len(found()) == 12
    write("test.csv", ["id,label", "0,cat"], "{n},dog", range(1, 12))
    assert holdout(found()) == {f"test_{file}" for file in CLEAN}
    assert {labels(found())[f"test_{file}"] for file in list(CLEAN)[1:]} == {"dog"}


def test_hugging_faces_metadata_in_each_part(tree, found):
    tree("train", "test", names=range(12))
    for part, shift in (("train", 0), ("test", 1)):
        rows = [{"file_name": f"{n}.png", "label": (n + shift) % 2, "text": "x"} for n in range(12)]
        Path("data", part, "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert (found()["train/4.png"], found()["test/4.png"]) == (("0", False), ("1", True))


def test_a_split_column_and_a_patient_column(tree, read, found):
    tree("images", names=range(48))
    rows = [
        f"{n}.png,{NAMES[n // 4 % 2]},p{n // 4},{'Test' if n > 39 else 'train'}" for n in range(48)
    ]
    Path("data/meta.csv").write_text("\n".join(["file,label,Patient ID,split", *rows]))
    assert holdout(found()) == {f"images/{n}.png" for n in range(40, 48)}
    images, splits = read("data"), {}
    for pixels, split in zip(images.images, images.splits, strict=True):
        number = int(Path(tree()[pixels.transpose(1, 2, 0).tobytes()]).stem)
        assert splits.setdefault(number // 4, split) == split


def test_tiny_imagenet(tree, found):
    tree("train/cat/images", "train/dog/images", "val/images", "test/images")
    Path("data/train/cat/cat_boxes.txt").write_text("0.png\t0\t0\t7\t7")
    write("val/val_annotations.txt", [], "{n}.png\t{name}\t0\t0\t7\t7", range(6))
    assert len(found()) == 18
    assert {file: labels(found())[file] for file in holdout(found())} == {
        f"val/images/{n}.png": NAMES[n % 2] for n in range(6)
    }


def test_a_table_labels_folders_that_are_not_classes(tree, found):
    tree("berlin", names=range(6))
    tree("paris", names=range(6, 12))
    write("metadata.csv", ["file,label"], "{n}.png,{name}")
    assert set(labels(found()).values()) == set(NAMES)
    write("metadata.csv", ["file,photographer"], "{n}.png,{name}")
    assert set(labels(found()).values()) == {"berlin", "paris"}
    write("metadata.csv", ["file,category"], "{n}.png,{name}")
    with pytest.raises(UsageError, match=r'in the folder "berlin", but line 2 .* give its path'):
        found()
    assert set(labels(found("data/metadata.csv")).values()) == set(NAMES)


@pytest.mark.parametrize("table", [b"\xff\xfe", b"file,label\n0.png,7\n0.png,8", b"a,b\n1,2"])
def test_a_stray_table_does_not_disturb_class_folders(tree, fresh, table):
    tree("cat", names=range(6))
    tree("dog", names=range(6, 12))
    before = fresh("data")
    Path("data/annotations.csv").write_bytes(table)
    assert fresh("data") == before


def test_a_table_of_another_name_is_only_pointed_out(tree, fresh, capsys):
    tree("berlin", names=range(6))
    tree("paris", names=range(6, 12))
    write("clusters.csv", ["file,label"], "{n}.png,{name}")
    assert fresh("data").class_names == ["berlin", "paris"]
    assert "clusters.csv has other labels" in capsys.readouterr().err


def test_captions_are_not_classes(images, fresh, capsys):
    write("metadata.csv", ["file_name,words"], "{n}.png,a {name} in room {n}")
    assert not fresh("data").labelled
    assert "metadata.csv has no column of classes" in capsys.readouterr().err


def test_images_without_a_label_are_left_out_and_named(images, tree, found, capsys):
    tree("images", names=("blank", "unlisted"))
    write("labels.csv", ["file,label", "blank.png,"], "{n}.png,{name}")
    assert labels(found()) == CLEAN
    assert "(no label): images/blank.png and images/unlisted.png" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (["file,label", "99.png,cat"], r"not in .*: 99\.png \(line 2\)"),
        (["file,label", "1.png,cat"], 'is "cat" on line 2 .* but "dog" on line 4'),
        (["file,label", "x.png,Cat"], "Spell them alike"),
        (["file,label", "x.png,cat,tabby"], "Line 2 .* more cells"),
        (["file,class,category"], 'may be in "class" and "category"'),
        (["file,label,split", "x.png,cat,train"], 'Line 3 .* puts its image in ""'),
        (["file,label", "x.png,café"], 'Save it as "CSV UTF-8"'),
    ],
)
def test_a_wrong_table_gets_its_cause(images, tree, fresh, header, message):
    tree("images", names="x")
    write("labels.csv", header, "{n}.png,{name}", encoding="cp1252")
    with pytest.raises(UsageError, match=message):
        fresh("data")
