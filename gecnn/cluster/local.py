"""Workers without a launcher: the master supervises one trainer per GPU, or per core."""

import os
from collections import defaultdict
from multiprocessing.connection import wait

from gecnn.cluster.messages import Command, Event
from gecnn.cluster.placement import Placement, place_worker, visible_gpus
from gecnn.cluster.supervisor import Supervisor


class LocalPool:
    def __init__(self) -> None:
        self.supervisors: dict[int, Supervisor] = defaultdict(Supervisor)

    def placements(self, gpus: bool) -> list[Placement]:
        found = visible_gpus() if gpus else []
        return [
            place_worker(place + 1, place, found)
            for place in range(len(found) or len(os.sched_getaffinity(0)))
        ]

    def send(self, rank: int, command: Command) -> None:
        self.supervisors[rank].handle(command)

    def receive(self, seconds: float) -> list[tuple[int, Event]]:
        if events := self._poll():
            return events
        wait([pipe for supervisor in self.supervisors.values() for pipe in supervisor.pipes], seconds)
        return self._poll()

    def _poll(self) -> list[tuple[int, Event]]:
        return [(rank, event) for rank, supervisor in self.supervisors.items() for event in supervisor.poll()]

    def close(self) -> None:
        for supervisor in self.supervisors.values():
            supervisor.close()
