"""`gecnn data`: prepares a data set, and shows what was understood."""

from gecnn.config.experiment import Settings, make_experiment
from gecnn.data.overview import overview


def run(settings: Settings) -> None:
    experiment = make_experiment(settings)
    print(overview(experiment.data, experiment.cluster.data_dir))
