"""What the name of a folder, file, column or array says about its role."""

import re
from collections.abc import Iterable

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
NONE, NAME, FOLDER = "none", "name", "folder"  # values of --label, --split and --group
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout", "heldout"), TEST),
}
FILLERS = ("set", "data", "dataset", "split", "images", "imgs", "seg", "public", "private")
COMPOUND = re.compile(r"(?<=h[eo]ld)[-_ ](?=out)|(?<=ground)[-_ ](?=truth)")  # what parts one word in two
ID_WORDS = {"id", "ids", "uid", "no", "nr", "num", "number", "name", "idx", "index", "code", "nbr", "ref"}
GROUP_WORDS = {
    *("group", "groups", "patient", "patients", "subject", "subjects", "participant", "person", "donor"),
    *("lesion", "case", "study", "slide", "specimen", "video", "session", "speaker", "writer"),
    *("volunteer", "individual", "mrn", "sub", "subj"),
}


def words(name: str) -> list[str]:
    """The parts of a name, as x and train are of x_train, X-Train and xTrain."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return re.findall(r"[^\W\d_]+|\d+", COMPOUND.sub("", spaced))


def plain_words(name: str) -> list[str]:
    return [word for word in words(name) if not word.isdigit()]


def split_named(name: str) -> int | None:
    """The split, if the name says nothing else, as with `val`, `training_set` and `PublicTest`."""
    return split_mentioned(name) if sum(word not in FILLERS for word in words(name)) == 1 else None


def split_mentioned(name: str) -> int | None:
    """The split, if the name mentions exactly one, as `mnist_train` and `val2017` do."""
    parts = words(re.sub(r"(?i)(public|private)", r" \1 ", name))
    found = {SPLIT_WORDS.get(word.removesuffix("set").removesuffix("data")) for word in parts} - {None}
    if found == {TEST} and "public" in parts:
        return VALIDATION
    return found.pop() if len(found) == 1 else None


def splits_among(names: Iterable[str]) -> dict[str, int]:
    """The split of each name that mentions one. Beside a `test`, `eval` is the validation split."""
    splits = {name: split for name in names if (split := split_mentioned(name)) is not None}
    evaluations = [name for name in splits if {"eval", "evaluation"} & set(words(name))]
    tests = [name for name, split in splits.items() if split == TEST and name not in evaluations]
    if tests and VALIDATION not in splits.values():
        splits |= dict.fromkeys(evaluations, VALIDATION)
    return splits


def names_group(name: str) -> bool:
    """True of `patient`, `PatientID` and `subject_07`, and false of `patient_age`."""
    rest = {word if word in GROUP_WORDS | ID_WORDS else word.removesuffix("id") for word in plain_words(name)}
    return bool(rest & GROUP_WORDS) and rest <= GROUP_WORDS | ID_WORDS | {"", "instance"}
