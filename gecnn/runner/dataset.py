"""Prepares the data of a command, and resolves the settings that depend on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gecnn.cluster.messages import Setup
from gecnn.cluster.placement import Placement, least_memory
from gecnn.cluster.signals import StopSignal
from gecnn.config.defaults import FLIPS, DataProfile, resolve_defaults
from gecnn.config.experiment import Experiment, override
from gecnn.config.recipes import FEW_FOR_FOLDS
from gecnn.config.sizing import size_search
from gecnn.data.prepared import Header, read_header
from gecnn.data.sources import data_folder, prepare
from gecnn.errors import InputError
from gecnn.grammar.rules import Grammar
from gecnn.records import Record
from gecnn.search.known_starts import known_starts
from gecnn.search.space import NetworkSpace


@dataclass(frozen=True)
class Dataset:
    path: Path  # of the prepared file
    header: Header
    sizes: dict[str, int]  # how many images of each split are used

    def setup(self, experiment: Experiment, folder: Path) -> Setup:
        return Setup(experiment.cluster, folder, self.path, self.sizes)

    def recorded_in(self, record: Record) -> Record:
        header = self.header
        return replace(
            record,
            fingerprint=header.fingerprint,
            image=header.image,
            class_names=header.class_names,
            preprocessing=header.preprocessing,
            sizes=self.sizes,
            origins=header.origins,
        )

    def space(self, experiment: Experiment, grammar: Grammar) -> NetworkSpace:
        header, fixed = self.header, experiment.training.fixed
        return NetworkSpace(grammar, header.image, header.classes, *experiment.search.limits, fixed)

    def resolve(
        self,
        experiment: Experiment,
        worker: Placement,
        say: Callable[[str], None],
        grammar: Grammar | None = None,
    ) -> Experiment:
        """With a grammar, for a search of it. Otherwise for single trainings."""
        header, sizes, gpu = self.header, self.sizes, worker.gpu is not None
        has_folds = bool(header.folds_in_use(sizes))
        if experiment.final.folds and not has_folds:
            raise InputError(
                f"final.folds needs a validation split that gecnn drew, of under {FEW_FOR_FOLDS} images, "
                "and all of the images in use"
            )
        profile = DataProfile(
            header.image, header.classes, sizes["train"], sizes["validation"], header.uneven, has_folds
        )
        tries_flips = grammar and "flips" in grammar.text
        if (
            experiment.data.own
            and experiment.recipe.augments
            and not (tries_flips or experiment.gives(FLIPS))
        ):
            say(f"images are not mirrored; if a mirror image keeps its class, --set {FLIPS}=true helps")
        if gpu:
            experiment = override(experiment, experiment._on_gpus)
        if grammar:
            experiment = size_search(experiment, grammar, profile, gpu, say)
        experiment = resolve_defaults(experiment, profile, gpu, say)
        if grammar and experiment.search.engine == "tree" and not experiment.gives("search.start"):
            return override(experiment, {"search.start": known_starts(self.space(experiment, grammar))})
        return experiment


def open_dataset(
    experiment: Experiment,
    folder: Path,
    workers: Sequence[Placement],
    stop: StopSignal,
    say: Callable[[str], None],
) -> Dataset:
    """`folder` takes the prepared file if the data folder cannot."""
    with stop.at_once():
        path = prepare(
            experiment.data, data_folder(experiment.cluster.data_dir), folder, say, least_memory(workers)
        )
    header = read_header(path)
    say(header.describe(experiment.data))
    return Dataset(path, header, header.used(experiment.data))
