"""Downloads, from a server on loopback that is slow, breaks off or never answers."""

import hashlib
import io
import pickle
import shutil
import socket
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from safetensors.numpy import load_file

from gecnn.data.formats import CIFAR_BATCHES
from gecnn.errors import InputError
from tests.test_data import DIGITS, LABELS, PIXELS, prepared, write_mnist

ARCHIVE = "cifar-10-python.tar.gz"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        content = self.server.files[self.path[1:]]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        with suppress(ConnectionError):  # torchvision's first request only looks for a redirect
            self.wfile.write(content[: len(content) // 2])
            if self.server.goes_on():
                self.wfile.write(content[len(content) // 2 :])


def md5(content):
    return hashlib.md5(content).hexdigest()


def cifar_files():
    files = {
        name: pickle.dumps({"data": pixels, "labels": labels.tolist()}, 4)
        for name, pixels, labels in zip(CIFAR_BATCHES, PIXELS, LABELS, strict=True)
    }
    return {**files, "batches.meta": pickle.dumps({"label_names": list("0123456789")})}


def packed(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture(autouse=True)
def server(tmp_path_factory, monkeypatch):
    """Stands in for the publishers of MNIST and CIFAR-10. Halfway through a file it asks `goes_on`."""
    from torchvision.datasets import CIFAR10, MNIST

    write_mnist(mirror := tmp_path_factory.mktemp("mirror"), ".gz")
    mnist, cifar = {path.name: path.read_bytes() for path in mirror.iterdir()}, cifar_files()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.goes_on = {**mnist, ARCHIVE: packed(cifar)}, 0, lambda: True
        address = f"http://127.0.0.1:{server.server_port}/"
        sums = [(name, md5(content)) for name, content in cifar.items()]
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(MNIST, "mirrors", [address])
        monkeypatch.setattr(MNIST, "resources", [(name, md5(content)) for name, content in mnist.items()])
        monkeypatch.setattr(CIFAR10, "url", address + ARCHIVE)
        monkeypatch.setattr(CIFAR10, "tgz_md5", md5(server.files[ARCHIVE]))
        monkeypatch.setattr(CIFAR10, "train_list", sums[:5])
        monkeypatch.setattr(CIFAR10, "test_list", sums[5:6])
        monkeypatch.setitem(CIFAR10.meta, "md5", sums[6][1])
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def has_the_servers_images(name, folder):
    expected = (
        DIGITS[20:, ..., None] if name == "mnist" else PIXELS[5].reshape(8, 3, 32, 32).transpose(0, 2, 3, 1)
    )
    return np.array_equal(load_file(prepared(name, folder))["test_images"], expected)


@pytest.mark.parametrize("name", ["mnist", "cifar10"])
def test_a_download_that_breaks_off_succeeds_the_next_time(name, server, tmp_path):
    server.goes_on = lambda: False
    with pytest.raises(InputError, match="could not be downloaded"):
        prepared(name, tmp_path)
    assert not list(tmp_path.rglob("*.gz"))
    server.goes_on = lambda: True
    assert has_the_servers_images(name, tmp_path)


def test_a_killed_download_leaves_nothing_after_the_next_one(server, tmp_path):
    live, killed = tmp_path / "live", tmp_path / "killed"

    def copy_what_a_kill_would_leave():
        if server.requests == 2:
            while not any(path.stat().st_size for path in live.rglob(ARCHIVE)):
                time.sleep(0.01)
            shutil.copytree(live, killed, dirs_exist_ok=True)
        return True

    server.goes_on = copy_what_a_kill_would_leave
    prepared("cifar10", live)
    [half] = killed.rglob(ARCHIVE)
    assert has_the_servers_images("cifar10", killed) and not half.exists()


def test_a_server_that_pauses_for_over_five_seconds_is_waited_for(server, tmp_path):
    server.goes_on = lambda: not time.sleep(5.5)
    assert has_the_servers_images("cifar10", tmp_path)


def test_jobs_that_start_together_download_once(server, tmp_path):
    server.goes_on = lambda: not time.sleep(0.2)
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(has_the_servers_images, ["cifar10"] * 3, [tmp_path] * 3))
    assert server.requests == 2


def test_for_a_damaged_archive_the_message_names_only_that_file_to_delete(server, tmp_path):
    (tmp_path / ARCHIVE).write_bytes(server.files[ARCHIVE][:50_000])
    with pytest.raises(InputError, match=f"Delete {ARCHIVE} there"):
        prepared("cifar10", tmp_path)
    (tmp_path / ARCHIVE).unlink()
    assert has_the_servers_images("cifar10", tmp_path)


def test_fashion_mnist_in_mnists_folder_is_neither_used_nor_replaced(tmp_path):
    write_mnist(folder := tmp_path / "MNIST/raw", digits=255 - DIGITS)
    labels = folder / "t10k-labels-idx1-ubyte"
    labels.write_bytes(labels.read_bytes()[:8] + bytes([9, 2, 1, 1, 6, 1, 4, 6]))  # boot, pullover, trousers
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert has_the_servers_images("mnist", tmp_path)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_without_a_network_the_message_says_what_to_put_where(tmp_path, monkeypatch):
    monkeypatch.setattr("gecnn.data.download.NETWORK_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:  # like a firewall that drops packets
        monkeypatch.setattr("torchvision.datasets.CIFAR10.url", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(InputError, match=rf"not in {tmp_path}.*timed out.*cifar-10-binary\.tar\.gz"):
            prepared("cifar10", tmp_path)
