import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from labbook.errors import LabbookError
from labbook_vision.data.decode import decode, shared_shape


def pixels_of(file):
    return np.asarray(decode(file, 3, {}).image)


def stretched(values):
    values = values.astype(float)
    return (values - values.min()) / np.ptp(values) * 255


def write_16_bit_colour_png(path, values):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def write_16_bit_colour_tiff(path, values):
    data = values.astype("<u2").tobytes()
    if deflate := path.suffix == ".tiff":  # which Pillow hands to libtiff
        data = zlib.compress(data)
    tags = {256: values.shape[1], 257: values.shape[0], 258: 16, 259: 8 if deflate else 1, 262: 2}
    tags |= {273: 8, 277: 3, 278: values.shape[0], 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    start = struct.pack("<2sHI", b"II", 42, 8 + len(data))
    path.write_bytes(start + data + struct.pack("<H", len(tags)) + entries + bytes(4))


@pytest.fixture
def saved(folder):
    """Save twelve images as two classes, in their order, and return the folder's name."""

    def write(images, suffix="png"):
        for number, values in enumerate(images):
            path = folder / "data" / "ab"[number // 6] / f"{number % 6}.{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            if values.ndim == 2:
                Image.fromarray(values).save(path)
            elif suffix == "png":
                write_16_bit_colour_png(path, values)
            else:
                write_16_bit_colour_tiff(path, values)
        return "data"

    return write


def test_exif_rotation_is_applied(noise):
    pixels, exif = noise(4, 6, 3), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save("turned.png", exif=exif)
    assert np.array_equal(pixels_of("turned.png"), np.rot90(pixels, -1))


@pytest.mark.parametrize(
    ("low", "high", "dtype", "suffix"),
    [
        (0, 4095, np.uint16, "png"),
        (0, 127, np.uint16, "tif"),
        (0, 1023, np.uint16, "pgm"),
        (29_000, 31_000, np.uint16, "png"),
        (-1024, 3000, np.int32, "tif"),
        (0, 0.06, np.float32, "tif"),
        (-5, 900, np.float32, "tif"),
    ],
)
def test_deep_grey_is_scaled_by_the_whole_data_sets_range(saved, read, low, high, dtype, suffix):
    values = np.random.default_rng(0).uniform(low, high, (12, 8, 8))
    values[0] = low + (values[0] - low) / 4  # a dark image must stay darker than the others
    values = values.astype(dtype)
    assert read(saved(values, suffix)).images[:, 0] == pytest.approx(stretched(values), abs=0.51)


@pytest.mark.parametrize("suffix", ["png", "tif", "tiff"])
def test_12_bit_colour_keeps_its_range(saved, read, suffix):
    values = np.random.default_rng(0).integers(0, 4096, (12, 8, 8, 3)).astype(np.uint16)
    images = read(saved(values, suffix)).images.transpose(0, 2, 3, 1)
    assert images == pytest.approx(stretched(values), abs=0.51)


def test_a_stuck_pixel_does_not_set_the_scale(saved, read):
    values = np.random.default_rng(0).integers(0, 4096, (12, 16, 16)).astype(np.uint16)
    values[:, 0, 0] = values.max()
    expected = stretched(values)
    values[:, 0, 0] = 65535
    assert read(saved(values)).images[:, 0] == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("form", [lambda x: x * np.uint16(257), lambda x: x / np.float32(255)])
def test_data_that_fills_its_format_is_not_stretched(saved, noise, read, form):
    grey = noise(12, 8, 8).clip(3, 250)
    assert np.array_equal(read(saved(form(grey), "tif")).images[:, 0], grey)


@pytest.mark.parametrize(("high", "dtype"), [(4095, np.uint16), (4095, np.int64), (1.2, float)])
def test_the_parts_of_an_array_share_one_range(read, high, dtype):
    values = np.random.default_rng(0).uniform(0, high, (30, 4, 4)).astype(dtype)
    values[20:] = values[20:] / 20
    labels = np.arange(30) % 2
    np.savez(
        "a.npz", x_train=values[:20], y_train=labels[:20], x_test=values[20:], y_test=labels[20:]
    )
    assert read("a.npz").images[:, 0] == pytest.approx(stretched(values), abs=0.51)


def test_transparency_shows_white_and_other_modes_their_colour():
    Image.fromarray(np.uint8([[[200, 0, 0, 255], [0, 9, 0, 0]]])).save("a.png")
    assert pixels_of("a.png").tolist() == [[[200, 0, 0], [255, 255, 255]]]
    red = Image.new("RGB", (2, 2), "red")
    for name, mode in (("a.gif", "P"), ("a.tif", "CMYK")):
        red.convert(mode).save(name)
        assert shared_shape([name]) == (3, 2)
        assert np.array_equal(pixels_of(name), red)


def test_further_pages_are_counted(tree, noise, fresh, capsys):
    tree("cat", "dog")
    first, second = (Image.fromarray(noise(8, 8)) for _ in range(2))
    first.save("data/cat/stack.tif", save_all=True, append_images=[second])
    fresh("data")
    assert "several frames or pages: 1." in capsys.readouterr().err


def test_all_damaged_images_are_named_at_once(tree, folder, fresh):
    tree("cat", "dog")
    files = [
        folder / "data" / name for name in ("cat/0.png", "cat/3.png", "dog/4.png", "dog/x.png")
    ]
    files[0].write_bytes(b"")
    files[1].write_bytes(files[1].read_bytes()[:80])
    files[2].write_bytes(b"%!PS-Adobe-3.0")
    files[3].symlink_to("nowhere")
    with pytest.raises(LabbookError, match="4 images can't be read") as raised:
        fresh("data")
    assert [line.split(" (")[0] for line in str(raised.value).split("\n")[1:]] == list(
        map(str, files)
    )
