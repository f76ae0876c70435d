"""Downloads, from a server on the loopback address."""

import gzip
import shutil
import struct
import tarfile
import threading
import time
from hashlib import md5
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from labbook.errors import Unavailable
from labbook_vision.data import download
from labbook_vision.data.paths import download_folder


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if site.resumes else 0
        if self.path.count("/") <= len(site.redirects):
            self.send_response(site.redirects[self.path.count("/") - 1])
            self.send_header("Location", "/moved" + self.path)
            return self.end_headers()
        file = site.folder / self.path.rpartition("/")[2]
        site.requests.append((file.name, start))
        if not file.exists():
            return self.send_error(404)
        content = file.read_bytes()[start:]
        if not content:
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return site.send(self.wfile, content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(folder, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.folder, site.url = folder / "site", f"http://127.0.0.1:{site.server_port}/"
        site.requests, site.redirects, site.resumes = [], [], True
        site.send = lambda out, content: out.write(content)
        site.over = threading.Event()
        site.folder.mkdir()
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        site.over.set()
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


SWEEPS = """sweep = [
    {name = "digits", backend = "vit", grid = {data = ["mnist", "fashion-mnist"]}},
    {name = "saes", backend = "sae", parent = "digits"},
    {name = "local", backend = "bilinear", seeds = 2, grid = {data = "pets"}},
]"""


def test_a_dry_run_says_what_it_would_download(
    mnist, server, folder, class_folders, cli, monkeypatch
):
    monkeypatch.setattr("torchvision.datasets.FashionMNIST.mirrors", [server.url])
    class_folders(folder / "pets", count=20)
    (folder / "s.toml").write_text(SWEEPS)
    digits, saes, local = cli("sweep", "s.toml", "--dry-run", "--json").json
    both = ["the data set mnist", "the data set fashion-mnist"]
    assert digits["downloads"] == saes["downloads"] == both
    assert (digits["left"], local["left"], local["downloads"]) == (None, 2, [])
    printed = cli("study", "adversarial", "--scale", "small", "--dry-run").stdout
    assert "would first download the data set mnist." in printed
    assert server.requests == [] and not download_folder("mnist").parent.exists()


def test_a_dry_run_uses_what_is_downloaded_already(mnist, fresh, cli):
    sweep = ("sweep", "bilinear", "--data", "mnist", "--dry-run", "--json")
    assert cli(*sweep).json["left"] is None
    fresh("mnist")
    assert cli(*sweep).json["left"] == 1


def starts(server):
    return [start for name, start in server.requests if name == "train-images-idx3-ubyte.gz"]


def test_a_slow_server_is_not_held_to_the_limit_for_connecting(mnist, server, fresh, monkeypatch):
    monkeypatch.setattr(download, "CONNECT_SECONDS", 0.05)

    def slowly(out, content):
        for start in range(0, len(content), 8000):
            out.write(content[start : start + 8000])
            time.sleep(0.1)

    server.send = slowly
    assert fresh("mnist").class_names == ["0", "1"]
    assert starts(server) == [0]


def test_cut_connections_are_resumed_through_redirects(mnist, server, fresh):
    server.redirects = [301, 302, 303, 307, 308]
    server.send = lambda out, content: out.write(content[:5000])
    assert fresh("mnist").class_names == ["0", "1"]
    assert starts(server) == [0, 5000, 10000, 15000]


@pytest.mark.parametrize("resumes", [True, False])
def test_a_silent_server_is_given_up_and_the_next_try_goes_on(
    mnist, server, fresh, monkeypatch, resumes
):
    def stall(out, content):
        out.write(content[:3000] if len(server.requests) == 1 else b"")
        server.over.wait(30)

    plain, server.send = server.send, stall
    with monkeypatch.context() as patch:
        patch.setattr(download, "SILENCE_SECONDS", 0.3)
        with pytest.raises(Unavailable, match=r"nothing arrived .*`labbook data add mnist PATH`"):
            fresh("mnist")
    server.send, server.resumes = plain, resumes
    assert fresh("mnist").class_names == ["0", "1"]
    assert starts(server) == [0, 3000, 3000, 3000 if resumes else 0]


@pytest.mark.parametrize("size", [100, 100_000])
def test_wrong_bytes_from_an_earlier_try_are_replaced(mnist, fresh, size):
    partial = download_folder("mnist").with_suffix(".partial")
    partial.mkdir(parents=True)
    (partial / "train-images-idx3-ubyte.gz").write_bytes(bytes(size))
    assert fresh("mnist").class_names == ["0", "1"]


def test_a_server_that_never_gets_further_is_given_up(mnist, server, fresh):
    server.resumes, server.send = False, lambda out, content: out.write(content[:5000])
    with pytest.raises(Unavailable, match="was cut"):
        fresh("mnist")


def test_the_next_mirror_is_tried(mnist, server, fresh, monkeypatch):
    monkeypatch.setattr("torchvision.datasets.MNIST.mirrors", [server.url + "gone-", server.url])
    assert fresh("mnist").class_names == ["0", "1"]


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


def test_gtsrb_is_unpacked(server, folder, picture, read, monkeypatch):
    for label, track in np.ndindex(2, 5):
        picture(folder / f"0/GTSRB/Training/{label:05}/{track:05}_00000.ppm")
    picture(folder / "1/GTSRB/Final_Test/Images/00000.ppm")
    (folder / "2").mkdir()
    (folder / "2/GT-final_test.csv").write_text("Filename;ClassId\n00000.ppm;1\n")
    sums = {}
    for number, name in enumerate(download.GTSRB_FILES):
        shutil.make_archive(f"site/{name.removesuffix('.zip')}", "zip", str(number))
        sums[name] = md5((server.folder / name).read_bytes()).hexdigest()
    monkeypatch.setattr(download, "GTSRB_SITE", server.url)
    monkeypatch.setattr(download, "GTSRB_FILES", sums)
    images = read("gtsrb")
    assert images.labels[images.split("holdout")].tolist() == [1]


def test_gtsrbs_addresses_are_torchvisions(folder, monkeypatch):
    from torchvision.datasets import gtsrb

    theirs = []
    record = lambda url, download_root, md5: theirs.append(([url], md5))  # noqa: E731
    monkeypatch.setattr(gtsrb, "download_and_extract_archive", record)
    for split in ("train", "test"):
        with pytest.raises(RuntimeError, match="not found"):
            gtsrb.GTSRB(folder, split, download=True)
    assert [(each.urls, each.md5) for each in download.remote_files("gtsrb")] == theirs
