"""What `gecnn data` prints."""

from functools import partial

from gecnn.config.experiment import Data
from gecnn.data.prepared import SPLITS, class_counts, read_header
from gecnn.data.sources import data_folder, prepare


def overview(settings: Data, data_dir: str | None) -> str:
    """`prepare` tells of the layout, the resizing and the splits as it goes."""
    folder = data_folder(data_dir)
    path = prepare(settings, folder, folder / "prepared", partial(print, flush=True))
    header = read_header(path)
    names = [name if name.isprintable() else repr(name) for name in header.class_names]
    rows = [("class", *SPLITS)] + [
        (name, *(f"{count:,}" for count in counts))
        for name, *counts in zip(names, *class_counts(path, header.classes).values(), strict=True)
    ]
    width = max(len(row[0]) for row in rows)
    table = [f"  {name:<{width}}{''.join(f'{cell:>12}' for cell in cells)}" for name, *cells in rows]
    uneven = ["the classes are very uneven, so the default fitness is balanced accuracy"] * header.uneven
    return "\n".join([header.describe(settings), *table, *uneven, f"prepared as {path}"])
