"""`gecnn predict`: labels image files with an exported folder's ONNX model, without importing torch."""

import csv
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from gecnn.csv_cells import cell
from gecnn.data.decoding import suited_threads
from gecnn.data.images import find_images, load_image
from gecnn.errors import InputError
from gecnn.export.manifest import INPUT, MANIFEST, ONNX, WEIGHTS_KEY, Manifest, read_manifest

BATCH_PIXELS = 2**16
NAMED = 10  # unreadable images in the message


def run(folder: Path, paths: Sequence[Path]) -> None:
    """Every readable image gets its row, and the others are then named in one error."""
    manifest, cores = read_manifest(folder), len(os.sched_getaffinity(0))
    shape = manifest.input.height, manifest.input.width, manifest.input.channels
    if shape[2] not in (1, 3):
        raise InputError(f"this model takes {shape[2]} channels, which image files lack; call its model.py")
    session, files, faults = _open(folder, manifest, cores), list(_files(paths)), []

    def load(path: Path) -> NDArray[np.uint8] | InputError:
        try:
            return load_image(path, shape, manifest.input.bits)
        except InputError as error:
            return error

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("path", "label", "confidence"))
    size = max(cores, BATCH_PIXELS // (shape[0] * shape[1]))
    with ThreadPoolExecutor(suited_threads(files)) as threads:
        for first in range(0, len(files), size):
            loaded = list(zip(some := files[first : first + size], threads.map(load, some), strict=True))
            faults += [str(fault) for _, fault in loaded if isinstance(fault, InputError)]
            if good := [(path, image) for path, image in loaded if not isinstance(image, InputError)]:
                images = np.stack([image for _, image in good]).transpose(0, 3, 1, 2) / np.float32(255)
                (logits,) = session.run(None, {INPUT: images})
                gaps = (logits - logits.max(1, keepdims=True)) / (manifest.temperature or 1)
                confidences = 1 / np.exp(gaps).sum(1)
                for (path, _), label, confidence in zip(good, logits.argmax(1), confidences, strict=True):
                    writer.writerow((cell(str(path)), cell(manifest.classes[label]), f"{confidence:.4f}"))
    if faults:
        more = [f"and {len(faults) - NAMED:,} more"] * (len(faults) > NAMED)
        raise InputError("\n".join(faults[:NAMED] + more))


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not (found := find_images(path) if path.is_dir() else [path]):
            raise InputError(f"there are no images in {path}")
        yield from found


def _open(folder: Path, manifest: Manifest, cores: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores  # left to itself, it takes cores that a scheduler has not granted
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = onnxruntime.InferenceSession(folder / ONNX, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors share no other base
        raise InputError(f"cannot read {folder / ONNX}; export it again ({error})") from error
    sizes = *session.get_inputs()[0].shape[1:], *session.get_outputs()[0].shape[1:]
    if session.get_modelmeta().custom_metadata_map.get(WEIGHTS_KEY) != manifest.weights_sha256:
        raise InputError(f"{folder / MANIFEST} and {ONNX} are from different exports; export it again")
    if sizes != (manifest.input.channels, manifest.input.height, manifest.input.width, len(manifest.classes)):
        raise InputError(
            f"the input or the classes in {folder / MANIFEST} do not fit {ONNX}; export it again"
        )
    return session
