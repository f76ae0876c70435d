import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from labbook.backend import Data
from labbook.errors import LabbookError, Unavailable, UsageError
from labbook_vision.data import identify, ingest, load, paths
from labbook_vision.data.paths import cache_folder, locations, locations_file


@pytest.fixture
def pets(folder, class_folders):
    return class_folders(folder / "a" / "pets", shape=(8, 11, 3))


@pytest.fixture
def decoded(monkeypatch):
    """The files that get decoded."""
    files, decode = [], ingest.decode
    monkeypatch.setattr(ingest, "decode", lambda *args: files.append(args[0]) or decode(*args))
    return files


def said(capsys):
    paths.said.clear()
    return capsys.readouterr().err


def test_each_file_is_decoded_once(pets, read, decoded):
    first, second = read(pets), read(pets)
    assert len(decoded) == 12
    assert isinstance(second.images, np.memmap)
    assert np.array_equal(first.images, second.images)


def test_square_images_are_resized_from_the_cache(folder, class_folders, fresh):
    data = fresh(class_folders(folder / "pets")).data
    shutil.rmtree("pets")
    assert load(data, 4).images.shape == (12, 3, 4, 4)


def test_the_images_are_read_only_and_a_selection_is_a_copy(pets, read):
    images = read(pets).images
    with pytest.raises(ValueError, match="read-only"):
        images[:] = 0
    images[[0, 1]][:] = 0
    assert read(pets).images[0].any()


def test_every_use_names_the_classes_once_and_a_change_is_told(pets, picture, fresh, capsys):
    fresh(pets)
    fresh("pets")
    first = r"Found 12 images of 2 classes: cat \(6\) and dog \(6\)\.\nSplits: .* --data pets .*\n"
    assert re.fullmatch(first, said(capsys))
    fresh("pets")
    assert said(capsys) == "pets has 12 images of 2 classes: cat (6) and dog (6).\n"
    picture(pets / "rare" / "1.png")
    fresh("pets")
    assert re.match(r'"pets" has changed.* 13 images of 3 .*\n.* no image of "rare"', said(capsys))


def test_of_many_classes_only_the_first_are_named(noise, cli):
    np.savez("many.npz", x_train=noise(600, 4, 4), y_train=np.arange(600) % 100)
    first, *_ = cli("data", "add", "many", "many.npz").stdout.splitlines()
    assert "100 classes: 0 (6), 1 (6), " in first and " 8 (6) and 91 more." in first
    assert len(cli("data", "--json").json[-1]["class_names"]) == 100


def test_running_out_of_memory_is_not_taken_for_damage(pets, noise, fresh, monkeypatch):
    def exhausted(*_, **__):
        raise MemoryError

    np.savez("a.npz", x_train=noise(20, 4, 4), y_train=np.arange(20) % 2)
    monkeypatch.setattr(np.lib.format, "read_array", exhausted)
    monkeypatch.setattr("PIL.ImageOps.exif_transpose", exhausted)
    for path in (pets, "a.npz"):
        with pytest.raises(LabbookError, match=r"^Reading the data ran out of memory"):
            fresh(path)
    assert not locations()


def test_a_change_is_noticed_though_size_and_time_are_kept(pets, picture, noise, fresh):
    file = pets / "cat" / "extra.bmp"
    picture(file, noise(8, 8, 3))
    before, status = fresh(pets).data, file.stat()
    load(before, 4)
    picture(file, noise(8, 8, 3))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = fresh(pets).data
    assert after.name == before.name
    assert after.fingerprint != before.fingerprint
    assert not np.array_equal(load(before).images, load(after).images)
    with pytest.raises(Unavailable, match="has changed"):
        load(before, 16)


def test_a_moved_folder_keeps_its_fingerprint_and_name(pets, folder, fresh):
    data = fresh(pets).data
    pets.rename(folder / "elsewhere")
    with pytest.raises(UsageError, match=r"no longer at .* `labbook data add pets PATH`"):
        fresh("pets")
    assert fresh("elsewhere").data == data == fresh("pets").data
    assert load(data, 16).images.shape == (12, 3, 16, 16)


def test_two_folders_with_one_base_name(pets, folder, class_folders, fresh):
    first = fresh(pets).data
    second = fresh(class_folders(folder / "b" / "pets", ("ant", "bee"))).data
    assert (first.name, second.name) == ("pets", f"pets-{second.fingerprint[:6]}")
    assert (fresh(first.name).data, fresh(second.name).data) == (first, second)
    shutil.rmtree(cache_folder())
    assert load(Data("pets", second.fingerprint)).class_names == ["ant", "bee"]
    assert load(first, 8).class_names == ["cat", "dog"]


def test_a_folder_never_takes_a_built_in_name(folder, class_folders, fresh):
    data = fresh(class_folders(folder / "x" / "mnist")).data
    assert list(locations()) == [data.name] == [f"mnist-{data.fingerprint[:6]}"]


@pytest.mark.parametrize("pattern", ["*/32.npy", "*/index.npz"])
@pytest.mark.parametrize("keep", [0, 200])
def test_a_cache_file_cut_short_is_made_again(pets, fresh, pattern, keep):
    data = fresh(pets).data
    expected = np.array(load(data).images)
    file = next(cache_folder().glob(pattern))
    file.write_bytes(file.read_bytes()[:keep])
    assert np.array_equal(load(data).images, expected)


def test_an_interrupted_decode_leaves_nothing_behind(pets, read, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ingest, "decode", interrupt)
        read(pets)
    assert not list(cache_folder().rglob("*.npy*"))
    assert len(read(pets).images) == 12


def test_processes_that_start_together_agree_and_need_no_torch(pets, folder, class_folders):
    script = (
        "import hashlib, sys; from labbook_vision.data import identify, load;"
        "assert 'numpy' not in sys.modules;"
        "images = load(identify(sys.argv[1]).data, 20).images;"
        "assert 'torch' not in sys.modules;"
        "print(hashlib.sha256(images).hexdigest())"
    )
    paths = [pets, pets, shutil.copytree(pets, folder / "copy")]
    started = [
        subprocess.Popen([sys.executable, "-c", script, path], stdout=subprocess.PIPE)
        for path in paths
    ]
    assert len({process.communicate()[0] for process in started}) == 1
    assert [process.returncode for process in started] == [0, 0, 0]
    assert set(locations()) == {"pets", "copy"}


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("mnsit", 'Did you mean "mnist"'),
        ("Mes Photos ete", 'Did you mean "Mes Photos été"'),
        ("theirs", "`labbook data add NAME PATH`"),
        ("no/such", "no file or folder no/such"),
        ("~nobody-at-all/x", "no file or folder"),
        ("gone.npz", "no file or folder"),
        ("", "Choose from"),
    ],
)
def test_an_unknown_name_or_path(folder, typed, message):
    (folder / "Mes Photos été").mkdir()
    with pytest.raises(UsageError, match=message):
        identify(typed)


def test_data_that_is_not_here_is_unavailable():
    with pytest.raises(Unavailable, match="`labbook data add theirs PATH`"):
        load(Data("theirs", "0" * 64))
    with pytest.raises(Unavailable, match="another version"):
        load(Data("signs", "0" * 64, synthetic=True))


def test_an_unusable_cache_or_config_gets_a_message(pets, fresh, monkeypatch):
    fresh(pets)
    locations_file().write_text("{oops")
    with pytest.raises(LabbookError, match=r"data\.json, is damaged"):
        fresh(pets)
    monkeypatch.setenv("XDG_CACHE_HOME", str(pets / "cat" / "0.png"))
    with pytest.raises(LabbookError, match="Can't use"):
        fresh(pets)


def test_threads_give_the_same_data(pets, fresh, monkeypatch):
    plain = fresh(pets).data
    shutil.rmtree(cache_folder())
    monkeypatch.setattr(ingest, "THREADED_BYTES", 0)
    assert fresh(pets).data == plain
