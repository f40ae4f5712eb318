"""`gecnn predict`: labels image files with an exported folder's ONNX model, without importing torch."""

import csv
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from gecnn.config.experiment import Data
from gecnn.csv_cells import cell
from gecnn.data.inputs import read_inputs
from gecnn.errors import InputError
from gecnn.export.manifest import INPUT, MANIFEST, ONNX, WEIGHTS_KEY, Manifest, read_manifest

NAMED = 10  # unreadable images in the message


def run(folder: Path, paths: Sequence[Path]) -> None:
    """Every readable image gets its row, and the others are then named in one error."""
    manifest, cores = read_manifest(folder), len(os.sched_getaffinity(0))
    session, faults = _open(folder, manifest, cores), []
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("path", "label", "confidence"))
    for batch in read_inputs(paths, manifest.input, Data(), labelled=False):
        faults += batch.errors
        if batch.items:
            (logits,) = session.run(None, {INPUT: batch.images.transpose(0, 3, 1, 2) / np.float32(255)})
            gaps = (logits - logits.max(1, keepdims=True)) / (manifest.temperature or 1)
            confidences = 1 / np.exp(gaps).sum(1)
            for item, label, confidence in zip(batch.items, logits.argmax(1), confidences, strict=True):
                writer.writerow((cell(item), cell(manifest.classes[label]), f"{confidence:.4f}"))
    if faults:
        more = [f"and {len(faults) - NAMED:,} more"] * (len(faults) > NAMED)
        raise InputError("\n".join(faults[:NAMED] + more))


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
