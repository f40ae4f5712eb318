"""From the name or path of a data set to its prepared file."""

import os
from pathlib import Path

from gecnn.config.experiment import Data
from gecnn.data.cache import Places
from gecnn.data.origins import describe_origins
from gecnn.data.own import prepare_own
from gecnn.data.prepared import read_header
from gecnn.data.room import check_gpu
from gecnn.data.standard import SAMPLE, prepare_standard
from gecnn.data.table import Say
from gecnn.errors import InputError

__all__ = ["SAMPLE", "data_folder", "prepare"]


def data_folder(setting: str | None) -> Path:
    return Path(setting or os.environ.get("GECNN_DATA") or "data").expanduser().absolute()


def prepare(settings: Data, data_dir: Path, spare_dir: Path, say: Say, memory: int | None = None) -> Path:
    """The prepared file, kept in `data_dir` or, if that is read-only, in `spare_dir`.

    Data that is too large for a GPU with `memory` bytes is refused, before it is prepared.
    """
    if not settings.own and (settings.label or settings.split or settings.group):
        raise InputError(
            f"{settings.name} has fixed labels and splits; leave out --label, --split and --group"
        )
    places = Places(data_dir, spare_dir.absolute())
    path = (prepare_own if settings.own else prepare_standard)(settings, places, say, memory)
    header = read_header(path)
    check_gpu(settings, header.sizes, header.preprocessing, memory)
    for note in header.notes:
        say(note)
    if settings.own:
        say(describe_origins(header.origins))
    return path
