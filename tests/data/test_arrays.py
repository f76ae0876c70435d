import gzip
import struct
import zipfile

import numpy as np
import pytest

from labbook.errors import LabbookError, UsageError
from labbook_vision.data.arrays import read_npz

LABELS = np.arange(30) % 3


def idx(array):
    return struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + bytes(array)


@pytest.fixture
def digits(noise):
    labels = LABELS.astype(np.uint8)
    return {
        "train-images-idx3-ubyte": noise(30, 6, 6),
        "train-labels-idx1-ubyte": labels,
        "t10k-images-idx3-ubyte": noise(9, 6, 6),
        "t10k-labels-idx1-ubyte": labels[:9],
    }


def write_idx(folder, arrays, packed=False):
    folder.mkdir(parents=True)
    for name, array in arrays.items():
        content = gzip.compress(idx(array)) if packed else idx(array)
        (folder / (name + ".gz" * packed)).write_bytes(content)
    return folder


def test_idx_files_give_their_pixels_in_order_with_the_test_set_held_out(folder, digits, read):
    images = read(write_idx(folder / "digits", digits))
    assert np.array_equal(images.images[:30, 0], digits["train-images-idx3-ubyte"])
    assert images.split("train").tolist() == list(range(30))
    assert images.split("holdout").tolist() == list(range(30, 39))
    assert images.labels.tolist() == [*LABELS, *LABELS[:9]]
    assert images.labels.dtype == np.int64


def test_the_same_content_has_one_fingerprint_in_every_container(folder, digits, fresh):
    keys = ("x_train", "y_train", "x_test", "y_test")
    np.savez("digits.npz", **dict(zip(keys, digits.values(), strict=True)))
    dotted = {name.replace("-idx", ".idx"): array for name, array in digits.items()}
    write_idx(folder / "root" / "MNIST" / "raw", digits)
    paths = [
        write_idx(folder / "plain", digits) / "t10k-labels-idx1-ubyte",
        write_idx(folder / "packed", digits, packed=True),
        write_idx(folder / "dotted", dotted),
        "root",
        "digits.npz",
    ]
    assert len({fresh(path).data.fingerprint for path in paths}) == 1


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"<html>" + b, lambda b: b""])
def test_a_damaged_idx_file_is_named(folder, digits, fresh, packed, damage):
    file = next(write_idx(folder / "digits", digits, packed).glob("train-images*"))
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(LabbookError, match=r"train-images-idx3-ubyte(\.gz)? is damaged"):
        fresh("digits")


def test_a_missing_idx_file_is_named(folder, digits, fresh):
    (write_idx(folder / "digits", digits) / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(UsageError, match="lacks the IDX file of test labels"):
        fresh("digits")


def test_an_idx_header_past_the_limit_is_refused_unread(folder, digits, fresh):
    file = write_idx(folder / "digits", digits) / "train-images-idx3-ubyte"
    file.write_bytes(struct.pack(">4s3I", b"\0\0\x08\x03", 2**31, 2**10, 2**10))
    with pytest.raises(UsageError, match="limit"):
        fresh("digits")


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        lambda x: x.transpose(0, 3, 1, 2),
        lambda x: x / 255,
        lambda x: x.astype(np.float32),
        lambda x: x.astype(np.int64),
        lambda x: x.astype(np.uint16) * 257,
        np.asfortranarray,
    ],
)
def test_npz_pixels_in_their_usual_forms(noise, read, form):
    x = noise(30, 5, 5, 3)
    np.savez("set.npz", X_train=form(x), y_train=LABELS)
    assert np.array_equal(read("set.npz").images, x.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("arrays", "names"),
    [
        ({"y_train": LABELS[:, None]}, ["0", "1", "2"]),
        ({"y_train": np.eye(3)[LABELS]}, ["0", "1", "2"]),
        ({"y_train": LABELS * 5.0 - 1}, ["-1", "4", "9"]),
        ({"y_train": np.array(["a", "b", "ç"])[LABELS]}, ["a", "b", "ç"]),
        ({"y_train": LABELS + 1, "class_names": ["unused", "z", "y", "x"]}, ["z", "y", "x"]),
    ],
)
def test_npz_labels_in_their_usual_forms(noise, read, arrays, names):
    np.savez("set.npz", x_train=noise(30, 5, 5), **arrays)
    images = read("set.npz")
    assert (images.labels.tolist(), images.class_names) == (LABELS.tolist(), names)


def test_oblong_arrays_have_no_native_size(noise, fresh, read):
    np.savez("set.npz", x_train=noise(30, 5, 9), y_train=LABELS)
    assert fresh("set.npz").native_size is None
    assert read("set.npz").images.shape == (30, 1, 32, 32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x_train": np.zeros((30, 784))}, r"shape \(30, 784\)"),
        ({"x_train": np.zeros((0, 5, 5))}, "shape"),
        ({"x_train": np.full((30, 5, 5), -0.5)}, "without normalising"),
        ({"x_train": np.full((30, 5, 5), np.nan)}, "not numbers from 0"),
        ({"x_train": np.zeros((30, 5, 5))}, "too few different images"),
        ({"y_train": LABELS[:20]}, "one label for each image"),
        ({"y_train": LABELS + 0.5}, "not classes"),
        ({"y_train": LABELS * 0}, "only one class"),
        ({"y_train": LABELS.astype(object)}, "plain arrays"),
        ({"class_names": ["a"]}, "1 class names"),
        ({"x_test": np.zeros((3, 5, 5))}, "needs both x_test and y_test"),
        ({"x_test": np.zeros((1, 4, 4)), "y_test": [0]}, "differ in shape"),
        ({"x_test": np.zeros((1, 5, 5)), "y_test": [7]}, "no training image with the label 7"),
    ],
)
def test_a_wrong_npz_gets_its_cause(noise, fresh, change, message):
    np.savez("set.npz", **{"x_train": noise(30, 5, 5), "y_train": LABELS} | change)
    with pytest.raises(LabbookError, match=message):
        fresh("set.npz")


def test_files_that_only_look_like_npz(folder, fresh):
    (folder / "text.npz").write_text("hello")
    with pytest.raises(LabbookError, match=r"text\.npz is damaged"):
        fresh("text.npz")
    with zipfile.ZipFile("other.npz", "w") as archive:
        archive.writestr("notes.txt", "hello")
    with pytest.raises(UsageError, match=r"but holds notes\.txt"):
        fresh("other.npz")


def test_a_folder_of_several_data_sets_is_not_guessed_at(folder, digits, noise, fresh):
    write_idx(folder / "sets" / "digits", digits)
    np.savez("sets/other.npz", x_train=noise(30, 5, 5), y_train=LABELS)
    with pytest.raises(UsageError, match=r"Give one \.npz file, such as .*other\.npz"):
        fresh("sets")


def test_any_damage_to_an_npz_gets_a_message(folder, noise):
    file = folder / "set.npz"
    np.savez_compressed(file, x_train=noise(30, 2, 2), y_train=LABELS)
    content, refused = file.read_bytes(), 0
    for place in range(0, len(content), 3):
        file.write_bytes(content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :])
        try:
            assert read_npz(file).labels.tolist() == LABELS.tolist()
        except LabbookError:
            refused += 1
    assert refused > len(content) / 6
