"""Makes the engine that an experiment names."""

from gecnn.experiment import Experiment
from gecnn.search.engine import Engine
from gecnn.search.ge import GeEngine
from gecnn.search.space import Space


def make_engine(experiment: Experiment, space: Space) -> Engine:
    return GeEngine(space.grammar, experiment.ge)
