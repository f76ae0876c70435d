import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from labbook.errors import LabbookError
from labbook_vision.data import load_originals
from labbook_vision.data.paths import cache_folder

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")


def encoded(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


@pytest.fixture
def shard(noise):
    def write(name, labels, names=None, damaged=()):
        pixels = noise(len(labels), 6, 9, 3)
        files = [b"?" if n in damaged else encoded(each) for n, each in enumerate(pixels)]
        table = pa.table(
            {"img": [{"bytes": each, "path": None} for each in files], "label": labels}
        )
        if names:
            info = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
            table = table.replace_schema_metadata({"huggingface": json.dumps(info)})
        path = Path("hub", name + ".parquet")
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, path, row_group_size=4)
        return pixels

    return write


def test_shards_parts_and_class_names(shard, fresh):
    names = ["zebra", "ant"]
    pixels = [shard(f"data/train-0000{n}-of-00002", [0, 1] * 3, names) for n in range(2)]
    pixels.append(shard("data/validation-00000-of-00001", [1, 1, 0], names))
    shard("data/test-00000-of-00001", [-1, -1], names)
    data = fresh("hub").data
    for _ in range(2):
        images = load_originals(data)
        assert images.class_names == names
        assert images.labels[images.split("holdout")].tolist() == [1, 1, 0]
        assert np.array_equal([images.image(n) for n in range(len(images))], np.concatenate(pixels))
        shutil.rmtree(cache_folder())


@pytest.mark.parametrize(("labels", "names"), [(["b", "a"], ["a", "b"]), ([None, None], [])])
def test_one_file_with_text_labels_or_none(shard, fresh, labels, names):
    shard("photos", labels * 6)
    assert fresh("hub/photos.parquet").class_names == names


@pytest.mark.parametrize(
    ("files", "damaged", "message"),
    [
        (["train"], (2, 7), r"train\.parquet, row 2 .*\n.*row 7"),
        (["small/train-0", "large/train-0"], (), "several data sets"),
        (["train-00000-of-00003", "train-00002-of-00003"], (), "one of 3 files, but only 2"),
        (["train-00000-of-00003"], (), "one of 3 files, but only 1"),
    ],
)
def test_wrong_files_get_their_cause(shard, fresh, files, damaged, message):
    for name in files:
        shard(name, [0, 1] * 6, damaged=damaged)
    with pytest.raises(LabbookError, match=message):
        fresh("hub")


def test_a_cut_file_and_a_missing_pyarrow(shard, fresh, monkeypatch):
    shard("train", [0, 1] * 6)
    file = Path("hub/train.parquet")
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(LabbookError, match="is damaged, or is not a Parquet file"):
        fresh("hub")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(LabbookError, match="pip install pyarrow"):
        fresh("hub")
