import os
import pickle
import struct
import tarfile

import numpy as np
import pytest

from labbook.errors import LabbookError, UsageError

NAMES = ["airplane", "bird", "cat"]
LABELS = [0, 1, 2] * 12


def python2(batch):
    """A pickle with the opcodes that Python 2 wrote for the published files."""

    def dump(value):
        if isinstance(value, int):
            return b"M" + struct.pack("<H", value)
        if isinstance(value, list):
            return b"](" + b"".join(map(dump, value)) + b"e"
        if isinstance(value, np.ndarray):
            return (
                b"cnumpy.core.multiarray\n_reconstruct\nq\x03cnumpy\nndarray\nK\x00\x85U\x01b\x87R"
                + (b"(K\x01" + dump(len(value)) + dump(3072) + b"\x86")
                + b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xff"
                + (b"J\xff\xff\xff\xffK\x00tb\x89T" + struct.pack("<i", value.size))
                + (value.tobytes() + b"tb")
            )
        return b"U" + bytes([len(value)]) + value.encode()

    return b"\x80\x02}(" + b"".join(dump(k) + dump(v) for k, v in batch.items()) + b"u."


def column_major(batch):
    return pickle.dumps(
        {k: np.asfortranarray(v) if k == "data" else v for k, v in batch.items()}, 4
    )


def edition(kind, rows, dumps=python2):
    """The files of one edition, for 30 training and 6 test images."""
    ten = {f"data_batch_{n + 1}": slice(6 * n, 6 * n + 6) for n in range(5)}
    ten["test_batch"] = slice(30, 36)
    hundred = {"train": slice(30), "test": slice(30, 36)}
    text = "\n".join([*NAMES, "", ""]).encode()
    if kind == "10-binary":
        records = np.column_stack([LABELS, rows]).astype(np.uint8)
        return {f"{n}.bin": records[s].tobytes() for n, s in ten.items()} | {
            "batches.meta.txt": text
        }
    if kind == "100-binary":
        records = np.column_stack([[9] * 36, LABELS, rows]).astype(np.uint8)
        files = {f"{n}.bin": records[s].tobytes() for n, s in hundred.items()}
        return files | {"fine_label_names.txt": text}
    fine, cuts, meta = (
        ("", ten, "batches.meta") if kind == "10-python" else ("fine_", hundred, "meta")
    )
    files = {
        name: dumps(
            {
                "batch_label": "batch 1 of 5",
                f"{fine}labels": LABELS[cut],
                "coarse_labels": [9] * len(rows[cut]),
                "data": rows[cut],
                "filenames": ["a.png"],
            }
        )
        for name, cut in cuts.items()
    }
    return files | {meta: dumps({f"{fine}label_names": NAMES, "num_vis": 3072})}


def unpacked(folder, files):
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def packed(folder):
    with tarfile.open("cifar-10-python.tar.gz", "w:gz") as archive:
        archive.add(folder, "cifar-10-batches-py")
    return folder.parent / "cifar-10-python.tar.gz"


def test_the_fixture_is_a_real_pickle(noise):
    rows = noise(2, 3072)
    loaded = pickle.loads(python2({"data": rows, "labels": [1, 2]}), encoding="latin1")
    assert np.array_equal(loaded["data"], rows)


@pytest.mark.parametrize("wrap", [packed, lambda folder: folder])
@pytest.mark.parametrize("kind", ["10-binary", "100-binary", "10-python", "100-python"])
def test_every_edition_gives_the_same_images(folder, noise, read, kind, wrap):
    rows = noise(36, 3072)
    images = read(wrap(unpacked(folder / "batches", edition(kind, rows))))
    assert np.array_equal(images.images, rows.reshape(36, 3, 32, 32))
    assert (images.labels.tolist(), images.class_names) == (LABELS, NAMES)
    assert images.split("holdout").tolist() == list(range(30, 36))


@pytest.mark.parametrize(
    "dumps", [column_major, *(lambda batch, p=p: pickle.dumps(batch, p) for p in (2, 3, 4, 5))]
)
def test_batches_that_python_3_saved_again(folder, noise, read, dumps):
    rows = noise(36, 3072)
    images = read(unpacked(folder / "batches", edition("10-python", rows, dumps)))
    assert np.array_equal(images.images, rows.reshape(36, 3, 32, 32))


def test_code_in_a_pickle_never_runs(folder, noise, fresh):
    class Call:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    files = edition("10-python", noise(36, 3072)) | {"test_batch": pickle.dumps({"data": Call()})}
    with pytest.raises(LabbookError, match="test_batch is damaged"):
        fresh(unpacked(folder / "batches", files))
    assert not (folder / "ran").exists()


@pytest.mark.parametrize("kind", ["10-binary", "10-python"])
def test_a_batch_cut_short_or_missing_is_named(folder, noise, fresh, kind):
    file = next(unpacked(folder / "batches", edition(kind, noise(36, 3072))).glob("data_batch_3*"))
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(LabbookError, match=f"{file.name} is damaged"):
        fresh("batches")
    file.unlink()
    with pytest.raises(UsageError, match=f"lacks CIFAR's file {file.name}"):
        fresh("batches")


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:9000] + bytes(20) + b[9020:]]
)
def test_a_damaged_archive_is_named(folder, noise, fresh, damage):
    archive = packed(unpacked(folder / "batches", edition("10-python", noise(36, 3072))))
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(LabbookError, match=r"tar\.gz is damaged"):
        fresh(archive)
