"""Writes a trained network's folder."""

import logging
import os
import tempfile
import warnings
from contextlib import ExitStack
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from gecnn.export.manifest import INPUT, MANIFEST, ONNX, OUTPUT, SOURCE, WEIGHTS, WEIGHTS_KEY, Manifest
from gecnn.export.source import model_source
from gecnn.network.assembly import Network
from gecnn.storage import atomic_file, unwritable
from gecnn.training.modules import restore


def write_folder(
    folder: Path, network: Network, standardised: bool, weights: bytes, manifest: Manifest
) -> None:
    model = restore(network, safetensors.torch.load(weights), standardised, torch.device("cpu"))
    scaling = manifest.input.scaling if manifest.input.dtype == "float32" else None
    try:
        graph = onnx_files(model, network, {WEIGHTS_KEY: manifest.weights_sha256 or ""})
    except OSError as error:
        raise unwritable(Path(tempfile.gettempdir(), ONNX), error) from error
    files = {
        MANIFEST: manifest.model_dump_json(indent=2).encode(),  # first, since it marks the folder as ours
        WEIGHTS: weights,
        SOURCE: model_source(network, standardised, manifest.classes, scaling).encode(),
        **graph,
    }
    with ExitStack() as renames:  # no file is replaced until all are on the disk
        for name, content in reversed(files.items()):
            file = renames.enter_context(atomic_file(folder / name))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def onnx_files(model: nn.Module, network: Network, metadata: dict[str, str]) -> dict[str, bytes]:
    """One file, and a second for weights past protobuf's 2 GB."""
    height, width, channels = network.input
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as scratch:
        program = torch.onnx.export(
            model,
            (torch.zeros(2, channels, height, width),),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
        assert program
        for node in program.model.graph:
            node.metadata_props.clear()  # stack traces, with this machine's paths
        program.model.metadata_props.update(metadata)
        program.save(Path(scratch, ONNX))
        return {path.name: path.read_bytes() for path in Path(scratch).iterdir()}
