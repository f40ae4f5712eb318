"""What `gecnn data` prints."""

from gecnn.data.prepared import read_header
from gecnn.data.sources import data_folder, prepare
from gecnn.experiment import Data


def overview(settings: Data, data_dir: str | None) -> str:
    folder = data_folder(data_dir)
    path = prepare(settings, folder, folder / "prepared", print)
    return f"{read_header(path).describe(settings)}\nprepared as {path}"
