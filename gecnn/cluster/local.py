"""Workers without a launcher: the master supervises one trainer per GPU, or per core."""

import os
from collections import defaultdict
from multiprocessing.connection import wait

from gecnn.cluster.messages import News, Order
from gecnn.cluster.placement import Seat, take_seat, visible_gpus
from gecnn.cluster.supervisor import Supervisor


class LocalPool:
    def __init__(self) -> None:
        self.supervisors: dict[int, Supervisor] = defaultdict(Supervisor)

    def seats(self, gpus: bool) -> list[Seat]:
        found = visible_gpus() if gpus else []
        return [
            take_seat(place + 1, place, found) for place in range(len(found) or len(os.sched_getaffinity(0)))
        ]

    def send(self, rank: int, order: Order) -> None:
        self.supervisors[rank].obey(order)

    def receive(self, seconds: float) -> list[tuple[int, News]]:
        if news := self._poll():
            return news
        wait([pipe for supervisor in self.supervisors.values() for pipe in supervisor.pipes], seconds)
        return self._poll()

    def _poll(self) -> list[tuple[int, News]]:
        return [(rank, news) for rank, supervisor in self.supervisors.items() for news in supervisor.poll()]

    def close(self) -> None:
        for supervisor in self.supervisors.values():
            supervisor.close()
