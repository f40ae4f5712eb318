"""The names of an exported folder's files, and what its model.json says."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from gecnn.data.preprocessing import Preprocessing
from gecnn.errors import InputError, read_text

MANIFEST, SOURCE, WEIGHTS, ONNX = "model.json", "model.py", "model.safetensors", "model.onnx"
INPUT, OUTPUT = "images", "logits"  # in the ONNX graph
WEIGHTS_KEY = "weights_sha256"  # in its metadata
LONGEST = 100_000_000  # characters


class Input(Preprocessing):
    tensor: str = "float32 of (batch, channels, height, width): the pixels divided by 255"
    from_files: str


class Manifest(BaseModel):
    format: Literal[1] = 1
    written_by: str
    network: str
    run: int
    index: int
    parameters: int
    flops: int
    epochs: int
    test_accuracy: float | None  # of these very weights, without test-time augmentation
    balanced_test_accuracy: float | None
    temperature: Annotated[float, Field(gt=0)] | None = None  # softmax(logits / temperature) is calibrated
    trained_on: str
    weights_sha256: str | None = None  # the ONNX file names it too, so a mixture of two exports is noticed
    input: Input
    classes: tuple[str, ...]


def read_manifest(folder: Path) -> Manifest:
    if not (path := folder / MANIFEST).is_file():
        raise InputError(f"{folder} has no {MANIFEST}; name a folder that `gecnn export` wrote")
    try:
        return Manifest.model_validate_json(read_text(path, LONGEST))
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise InputError(f"{path} is not as `gecnn export` wrote it: {place} {fault['msg']}") from None
