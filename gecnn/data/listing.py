"""The list of where each image went: CSV with its item, label and split."""

import csv
import gzip
import io
from pathlib import Path
from typing import TextIO

import safetensors

from gecnn.config.experiment import Data
from gecnn.csv_cells import cell
from gecnn.data.prepared import read_header, read_items
from gecnn.data.table import printable


def write_listing(prepared: Path, settings: Data, out: TextIO) -> None:
    """Of the images in use, in their stored order."""
    header, writer = read_header(prepared), csv.writer(out, lineterminator="\n")
    names = [cell(name) for name in header.class_names]
    writer.writerow(("item", "label", "split"))
    for split, size in header.used(settings).items():
        with safetensors.safe_open(prepared, "numpy") as file:
            labels = file.get_tensor(f"{split}_labels")[:size].tolist()
        items = (
            cell(item if item.isprintable() else printable(item)) for item in read_items(prepared, split)
        )
        writer.writerows((item, names[label], split) for item, label in zip(items, labels, strict=False))


def compressed_listing(prepared: Path, settings: Data) -> bytes:
    """Gzipped, with the same bytes for the same list."""
    write_listing(prepared, settings, text := io.StringIO())
    return gzip.compress(text.getvalue().encode(), compresslevel=3, mtime=0)
