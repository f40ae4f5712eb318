"""SIGKILL at random moments of searches that really train. CHAOS_KILLS and CHAOS_SEED set the amount."""

import os
import time
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from itertools import count
from random import Random

import pytest

from gecnn.checkpoint.file import load
from gecnn.records import Outcome
from gecnn.results.history import row
from tests.jobs import Site, alone, openmpi, send, until
from tests.support import TINY, mpich

KILLS, SEED = int(os.environ.get("CHAOS_KILLS", 8)), os.environ.get("CHAOS_SEED", "0")
ENGINES = {
    "tree": (
        "--evaluations",
        14,
        "--epochs",
        6,
        "--set",
        "search.parallel=4",
        "--set",
        "training.batch_size=32",
    ),
    "ge": ("--evaluations", 60, "--set", "search.max_flops=1.2e7", "--set", "training.early_stopping=false"),
}
SEARCH = *TINY, "--set", "cluster.save_seconds=0.1", "--set", "final.epochs=10", "--set", "final.finalists=2"
VICTIMS = "trainer", "rank", "job", "launcher"


def saved(site):
    """Each result on disk. It holds its times, so a second training would not equal it."""
    return results_in(site.checkpoint, site.checkpoint.read_bytes()) if site.checkpoint.exists() else {}


@lru_cache(maxsize=1)
def results_in(checkpoint, _content):
    """Parsing at every look would take a good part of the machine from the search."""
    record = load(checkpoint)
    return {
        (getattr(trial, "stage", ""), getattr(trial, "repeat", 0), trial.run, trial.index): trial.result
        for trial in (*record.candidates, *record.retrainings)
        if trial.result
    }


def reproducible_part(record):
    timeless = {"seconds": 0, "started": 0, "ended": 0, "worker": ""}
    retrainings = [(again.index, replace(again.result, **timeless)) for again in record.retrainings]
    curves = [(c.result.curve, c.thresholds) for c in record.candidates]
    return [row(c) for c in record.candidates], curves, record.populations, retrainings


def await_a_random_moment(site, process, rng):
    """In the start-up, or, however slow the machine is, soon after some further results."""
    if rng.random() < 0.25:
        time.sleep(rng.uniform(0.05, 2))
        return
    wanted = len(saved(site)) + rng.randint(1, 2)
    until(lambda: process.poll() is not None or len(saved(site)) >= wanted, "more results", 600)
    time.sleep(rng.uniform(0, 0.3))


def strike(site, process, victim, rng):
    """Kill one of the kind, or else the whole job, and say what it was."""
    members = site.members()
    pids = {
        "trainer": [member.pid for member in members if member.trainer],
        "rank": [member.pid for member in members if member.rank is not None and not member.trainer],
        "launcher": [process.pid],  # without one, the master
    }.get(victim)
    if not pids:
        site.kill_all()
        return "job"
    send(rng.choice(pids))
    return victim


@pytest.mark.timeout(400 + 60 * KILLS)
@pytest.mark.parametrize("engine", ENGINES)
def test_kills_at_random_moments_lose_nothing_and_change_nothing(tmp_path, engine):
    command = "evolve", *SEARCH, "--engine", engine, *ENGINES[engine]
    with Site(tmp_path / "undisturbed") as site:
        site.run(*command, launcher=mpich(2))
        reference = site.record()
    assert len({c.result.fitness for c in reference.candidates}) > 4
    assert engine != "tree" or any(c.result.outcome is Outcome.STOPPED for c in reference.candidates)
    rng, kills, share = Random(f"{SEED} {engine}"), Counter(), KILLS // len(ENGINES)
    victims = [victim for _ in range(share) for victim in rng.sample(VICTIMS, len(VICTIMS))]
    for search in count(1):
        with Site(tmp_path / str(search)) as site:
            known, process = {}, None
            while True:
                victim = victims[kills.total()] if kills.total() < share else None
                if not process:
                    launch = rng.choice([mpich, openmpi] * 2 + [alone] * (victim != "rank"))
                    process = site.start(*command, launcher=launch(rng.choice((2, 2, 2, 2, 3, 4))))
                if victim:
                    await_a_random_moment(site, process, rng)
                if not victim or process.poll() is not None:
                    site.finish(process, seconds=600)
                    break
                known = check(site, known)
                victim = strike(site, process, victim, rng)
                kills[victim] += 1
                if victim != "trainer":
                    site.finish(process, status=None, seconds=120)
                    process = None
                known = check(site, known)
            check(site, known)
            assert reproducible_part(site.record()) == reproducible_part(reference)
            files = [file.name for file in site.folder.glob("checkpoint.h5.files/*")]
            assert not [name for name in files if name.startswith("state") or name.endswith(".partial")]
        print(
            f"{engine}: search {search} has the undisturbed history; kills so far: {dict(kills)}", flush=True
        )
        if kills.total() == share:
            break


def check(site, known):
    """The checkpoint can be read, and has all that it ever had."""
    now = saved(site)
    assert {key: now.get(key) for key in known} == known
    return now
