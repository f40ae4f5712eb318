"""The names of an exported folder's files, and what its model.json says."""

from pathlib import Path
from typing import Annotated, Any, Literal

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


class TrainingData(BaseModel):
    name: str  # without its folders
    trained_on: dict[str, int | None]  # the splits that the weights learnt from, with their images if known
    splits: dict[str, str]  # where the validation and test splits came from
    reading: dict[str, Any]  # the data settings that say how it was read, such as its label column


class Manifest(BaseModel):
    format: Literal[1] = 1
    written_by: str
    network: str
    run: int | None  # both are None for a network that `train` was given
    index: int | None
    parameters: int
    flops: int
    epochs: int | float
    test_accuracy: float | None  # of these very weights, without test-time augmentation
    test_images: int | None = None
    test_interval: tuple[float, float] | None = None  # of 95%
    balanced_test_accuracy: float | None
    balanced_test_interval: tuple[float, float] | None = None
    temperature: Annotated[float, Field(gt=0)] | None = None  # softmax(logits / temperature) is calibrated
    trained_on: str  # the hardware and software
    data: TrainingData | None = None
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
