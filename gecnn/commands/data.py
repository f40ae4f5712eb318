"""`gecnn data`: prepares a data set and shows what was understood, or lists where each image went."""

import gzip
import json
import sys
from functools import partial
from pathlib import Path

from gecnn.checkpoint import file
from gecnn.config.experiment import Data, Settings, make_experiment
from gecnn.data.listing import write_listing
from gecnn.data.prepared import Header, class_counts, read_header
from gecnn.data.sources import data_folder, prepare
from gecnn.data.table import printable
from gecnn.errors import InputError


def run(settings: Settings, as_json: bool, as_list: bool) -> None:
    """With either flag, the notes on the preparation go to standard error."""
    if as_json and as_list:
        raise InputError("--json and --list exclude each other")
    experiment = make_experiment(settings)
    data, folder = experiment.data, data_folder(experiment.cluster.data_dir)
    if data.own and file.is_checkpoint(Path(data.name)):
        _list_checkpoint(Path(data.name), as_list)
        return
    say = partial(print, file=sys.stderr if as_json or as_list else sys.stdout, flush=True)
    header = read_header(path := prepare(data, folder, folder / "prepared", say))
    if as_json:
        print(json.dumps({"image": header.image, "classes": header.class_names, "sizes": header.used(data)}))
    elif as_list:
        write_listing(path, data, sys.stdout)
    else:
        print(_overview(path, header, data))


def _list_checkpoint(path: Path, as_list: bool) -> None:
    if not as_list:
        raise InputError(f"{path} is a checkpoint, and not a data set; --list shows where its images went")
    if not (listing := file.load(path).listing):
        raise InputError(
            f"{path} has no list of images; a search on images gets one when `gecnn evolve` resumes it"
        )
    sys.stdout.write(gzip.decompress(listing).decode())


def _overview(path: Path, header: Header, settings: Data) -> str:
    by_split = class_counts(path, header.classes)
    rows = [("class", *by_split)] + [
        (printable(name), *(f"{count:,}" for count in counts))
        for name, *counts in zip(header.class_names, *by_split.values(), strict=True)
    ]
    width = max(len(row[0]) for row in rows)
    table = [f"  {name:<{width}}{''.join(f'{cell:>12}' for cell in cells)}" for name, *cells in rows]
    uneven = ["the classes are very uneven, so the default fitness is balanced accuracy"] * header.uneven
    return "\n".join([header.describe(settings), *table, *uneven, f"prepared as {path}"])
