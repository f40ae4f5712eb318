"""Runs an exported folder's ONNX model on the CPU, without importing torch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from gecnn.errors import InputError
from gecnn.export.manifest import INPUT, MANIFEST, ONNX, WEIGHTS_KEY, Manifest, read_manifest

NAMED = 10  # unreadable images in a message
BATCH_PIXELS = 2**16  # larger batches leave the CPU's caches


class Classifier:
    def __init__(self, folder: Path) -> None:
        self.manifest = read_manifest(folder)
        self.session = _open(folder, self.manifest, len(os.sched_getaffinity(0)))

    def probabilities(self, images: NDArray[Any]) -> NDArray[np.float64]:
        """Calibrated, for NHWC images on the 0..255 scale."""
        size = max(1, BATCH_PIXELS // (images.shape[1] * images.shape[2]))
        batches = (
            images[first : first + size].transpose(0, 3, 1, 2) / np.float32(255)
            for first in range(0, len(images), size)
        )
        logits = np.concatenate(
            [self.session.run(None, {INPUT: batch})[0] for batch in batches], dtype=np.float64
        )
        odds = np.exp((logits - logits.max(1, keepdims=True)) / (self.manifest.temperature or 1))
        return np.asarray(odds / odds.sum(1, keepdims=True))


def unreadable(errors: Sequence[str]) -> str:
    more = [f"and {len(errors) - NAMED:,} more"] * (len(errors) > NAMED)
    return "\n".join([*errors[:NAMED], *more])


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
