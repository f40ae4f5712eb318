"""Makes the engine that an experiment names."""

from gecnn.config.experiment import Experiment
from gecnn.errors import InputError
from gecnn.search.engine import Engine
from gecnn.search.ge import GeEngine
from gecnn.search.sampling import RandomEngine
from gecnn.search.space import Space
from gecnn.search.start import start_genomes


def make_engine(experiment: Experiment, space: Space) -> Engine:
    search = experiment.search
    if search.engine == "tree":
        from gecnn.search.tree import TreeEngine  # here, so that the others do not wait for scikit-learn

        start = start_genomes(space, search.start)
        return TreeEngine(space, search.parallel, search.second_objective, start, search.rungs)
    if search.start or search.rungs[1:]:
        name = "start" if search.start else "rungs"
        raise InputError(f"search.{name} needs the tree engine, not {search.engine}; give --engine tree")
    if search.engine == "random":
        return RandomEngine(space, search.parallel)
    return GeEngine(space.grammar, experiment.ge)
