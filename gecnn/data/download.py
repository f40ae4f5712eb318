"""Downloads a standard data set with torchvision, into a temporary folder."""

import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path

from gecnn.storage import partial_path

# CIFAR's server can be silent for many seconds. A compute node's firewall often never answers.
NETWORK_SECONDS = 60
DOWNLOAD_ERRORS = (OSError, RuntimeError, HTTPException)


@contextmanager
def downloaded(dataset: str, beside: Path) -> Iterator[Path]:
    """A folder with the verified files of a class in torchvision.datasets, which is deleted afterwards.

    torchvision writes under the final names, where half a file would be taken for the data set.
    """
    from torchvision import datasets

    folder, usual = partial_path(beside), socket.getdefaulttimeout()
    socket.setdefaulttimeout(NETWORK_SECONDS)
    try:
        getattr(datasets, dataset)(folder, download=True)
        yield folder
    finally:
        socket.setdefaulttimeout(usual)
        shutil.rmtree(folder, ignore_errors=True)
