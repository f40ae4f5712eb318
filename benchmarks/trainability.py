"""How many of a grammar's random networks train without a fault and beat chance, in grey and colour.

usage: python -m benchmarks.trainability [--data-dir DIR] [--networks 200] [--batch 32] [--max-flops N]
       [GRAMMAR]...

Networks are drawn as the `random` engine draws them, and each is trained with the
grammar's own recipe. So that a CPU can do it, images are halved, and a training is 20 steps.
"""

import argparse
import math
import tempfile
from pathlib import Path
from random import Random
from statistics import median

import numpy as np
import safetensors.numpy
import torch

from benchmarks.arrays import dataset_of
from benchmarks.training import ExperimentTrainer, train_all
from gecnn.config.experiment import Data, make_experiment
from gecnn.data.names import SPLITS
from gecnn.data.prepared import Labelled, read_header
from gecnn.data.sources import data_folder, prepare
from gecnn.grammar.bnf import load_grammar
from gecnn.records import Candidate
from gecnn.runner.dataset import Dataset
from gecnn.search.sampling import RandomEngine
from gecnn.search.space import NetworkSpace, express

STEPS, VALIDATION = 20, 400
BAR = 0.1 + 2.33 * math.sqrt(0.1 * 0.9 / VALIDATION)  # guessing passes it once in 100 tries


def random_networks(space: NetworkSpace, count: int, seed: int = 0) -> list[str]:
    engine, networks = RandomEngine(space, 1), []
    for index in range(count):
        genome = engine.breed(index, Random(f"{seed} {index}")).genome
        networks.append(express(space, genome).text)
        engine.note_bred(Candidate(run=0, index=index, genome=genome, network=networks[-1]))
    return networks


def halved(source: Path, target: Path, batch: int) -> Dataset:
    arrays, splits = safetensors.numpy.load_file(source), []
    for name, size in zip(SPLITS, (STEPS * batch, VALIDATION, 4), strict=True):
        _, height, width, channels = (images := arrays[f"{name}_images"][:size]).shape
        blocks = images.reshape(size, height // 2, 2, width // 2, 2, channels)
        splits.append(Labelled(blocks.mean((2, 4)).astype(np.uint8), arrays[f"{name}_labels"][:size]))
    return dataset_of(target, splits, read_header(source).classes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grammars", nargs="*", default=["modern", "mobile"])
    parser.add_argument("--data-dir")
    parser.add_argument("--networks", type=int, default=200)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--max-flops", type=float, default=math.inf)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in ((name, data) for name in arguments.grammars for data in ("mnist", "cifar10")):
            folder, grammar = Path(scratch), load_grammar(name)
            dataset = halved(
                prepare(Data(name=data), data_folder(arguments.data_dir), folder, print),
                folder / data,
                arguments.batch,
            )
            experiment = make_experiment(
                {"training.recipe": "modern", "training.batch_size": arguments.batch}
            )
            trainer = ExperimentTrainer(experiment, dataset, folder, torch.cuda.is_available())
            space = NetworkSpace(grammar, dataset.header.image, 10, max_flops=arguments.max_flops)
            networks = random_networks(space, arguments.networks)
            scores = [result.fitness or 0.0 for result in train_all(trainer, networks, 1, keep=False)[0]]
            print(
                f"{name} on {data}: {sum(score > BAR for score in scores)} of {len(scores)} pass {BAR:.1%}; "
                f"least {min(scores):.1%}, median {median(scores):.1%}, best {max(scores):.1%}",
                *(
                    f"\n  {score:.1%} {text}"
                    for score, text in zip(scores, networks, strict=True)
                    if score <= BAR
                ),
                flush=True,
            )


if __name__ == "__main__":
    main()
