"""`gecnn evolve`: starts or resumes a search, and prints its status at the end."""

from pathlib import Path

from gecnn.cluster.messages import Pool
from gecnn.cluster.pools import run_with_workers
from gecnn.cluster.signals import StopSignal
from gecnn.config.experiment import Settings
from gecnn.runner.output import log


def run(experiment: str | None, settings: Settings, checkpoint: Path, stop: StopSignal) -> None:
    def as_master(pool: Pool) -> None:
        # Here, since the other ranks need none of this.
        from gecnn.results.status import render
        from gecnn.results.summary import summarise
        from gecnn.runner.progress import open_display
        from gecnn.runner.search import Request, run_search

        with open_display() as display:
            record = run_search(Request(experiment, settings, checkpoint), pool, stop, display)
        log(f"\n{render(summarise(record))}")

    run_with_workers(as_master, stop)
