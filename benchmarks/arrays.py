"""Gives a trainer made-up or altered images, without a data set's files."""

from collections.abc import Sequence
from pathlib import Path

from gecnn.data.prepared import Labelled, Stream, read_header, write_streams
from gecnn.data.preprocessing import Preprocessing
from gecnn.runner.dataset import Dataset


def dataset_of(path: Path, splits: Sequence[Labelled], classes: int) -> Dataset:
    streams = [Stream([images], labels) for images, labels in splits]
    height, width, channels = splits[0].images.shape[1:]
    preprocessing = Preprocessing(height=height, width=width, channels=channels)
    write_streams(path, streams, preprocessing, list(map(str, range(classes))), origins={})
    header = read_header(path)
    return Dataset(path, header, dict(header.sizes))
