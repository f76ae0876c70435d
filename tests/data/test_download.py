"""torchvision's downloader, pointed at a server on the loopback address."""

import gzip
import shutil
import struct
import tarfile
import threading
from functools import partial
from hashlib import md5
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from labbook.errors import Unavailable
from labbook_vision.data import download
from labbook_vision.data.paths import download_folder


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.awake.wait(30)
        super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(folder, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder / "site").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder / "site")) as site:
        site.requests, site.awake = [], threading.Event()
        site.url = f"http://127.0.0.1:{site.server_port}/"
        site.awake.set()
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        site.awake.set()
        site.shutdown()


@pytest.fixture
def mnist(server, folder, noise, monkeypatch):
    from torchvision.datasets import MNIST

    resources = []
    for part in ("train", "t10k"):
        images = struct.pack(">4I", 0x803, 20, 28, 28) + bytes(noise(20, 28, 28))
        labels = struct.pack(">2I", 0x801, 20) + bytes([0, 1] * 10)
        for name, content in (("images-idx3", images), ("labels-idx1", labels)):
            file = folder / "site" / f"{part}-{name}-ubyte.gz"
            file.write_bytes(gzip.compress(content))
            resources.append((file.name, md5(file.read_bytes()).hexdigest()))
    monkeypatch.setattr(MNIST, "mirrors", [server.url])
    monkeypatch.setattr(MNIST, "resources", resources)
    return folder / "site" / "t10k-labels-idx1-ubyte.gz"


def test_a_name_is_downloaded_once(mnist, server, fresh, read, capsys):
    assert read("mnist").images.shape == (40, 1, 28, 28)
    server.requests.clear()
    assert fresh("mnist").data.name == "mnist"
    assert server.requests == []
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda file: file.unlink(), "404"), (lambda file: file.write_text("Log in"), "corrupted")],
)
def test_a_failed_download_names_the_way_out_and_can_be_retried(mnist, fresh, damage, cause):
    content = mnist.read_bytes()
    damage(mnist)
    with pytest.raises(Unavailable, match=f"{cause}.*`labbook data add mnist PATH`"):
        fresh("mnist")
    assert not download_folder("mnist").exists()
    mnist.write_bytes(content)
    assert fresh("mnist").class_names == ["0", "1"]


def test_a_silent_server_is_given_up(mnist, server, fresh, monkeypatch):
    monkeypatch.setattr(download, "SILENCE", 0.2)
    mnist.with_name("train-images-idx3-ubyte.gz").unlink()  # ends the thread once the server wakes
    server.awake.clear()
    with pytest.raises(Unavailable, match=r"nothing arrived .*`labbook data add mnist PATH`"):
        fresh("mnist")


def test_cifar_is_read_from_its_archive(server, folder, noise, read, monkeypatch):
    from torchvision.datasets import CIFAR100

    records = noise(20, 3074)
    records[:, 1] = np.arange(20) % 2
    files = {"train.bin": bytes(records), "test.bin": bytes(records[:2])}
    path = folder / "site" / CIFAR100.filename
    with tarfile.open(path, "w:gz") as archive:
        for name, content in (files | {"fine_label_names.txt": b"apple\nbear\n"}).items():
            (folder / name).write_bytes(content)
            archive.add(name)
    monkeypatch.setattr(CIFAR100, "url", server.url + path.name)
    monkeypatch.setattr(CIFAR100, "tgz_md5", md5(path.read_bytes()).hexdigest())
    assert read("cifar100").class_names == ["apple", "bear"]


def test_gtsrb_is_read_where_torchvision_unpacks_it(server, folder, picture, read, monkeypatch):
    from torchvision.datasets import gtsrb, utils

    for label, track in np.ndindex(2, 5):
        picture(folder / f"0/GTSRB/Training/{label:05}/{track:05}_00000.ppm")
    picture(folder / "1/GTSRB/Final_Test/Images/00000.ppm")
    (folder / "2").mkdir()
    (folder / "2/GT-final_test.csv").write_text("Filename;ClassId\n00000.ppm;1\n")
    names = ("GTSRB-Training_fixed", "GTSRB_Final_Test_Images", "GTSRB_Final_Test_GT")
    for number, name in enumerate(names):
        shutil.make_archive(f"site/{name}", "zip", str(number))

    def from_loopback(url, download_root, md5):
        utils.download_and_extract_archive(server.url + url.rpartition("/")[2], download_root)

    monkeypatch.setattr(gtsrb, "download_and_extract_archive", from_loopback)
    images = read("gtsrb")
    assert images.labels[images.split("holdout")].tolist() == [1]
