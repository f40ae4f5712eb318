"""A signal stops a search within seconds, and a long training goes on from where it was."""

import json
import os
import shutil
import signal
from dataclasses import replace

import pytest

from gecnn.records import Stage
from tests import jobs
from tests.jobs import Site, alone, one_message, openmpi, send, until
from tests.support import TINY, mpich

site = jobs.site  # fixtures

STOPS = signal.SIGUSR1, signal.SIGTERM, signal.SIGINT
WORDS = ["a", "bb", "wait", "cccc", "ddddd"]
PROMPT = 30  # seconds, on a loaded machine; the gate would hold the job for 300


def reach_the_gate(site, launcher):
    process = site.score(WORDS, launcher=launcher)
    site.await_record(process, lambda _: {"wait"} < {word for word, *_ in site.calls()} and site.results())
    return process


def assert_resumes_without_repeating(site):
    saved, before = site.results(), len(site.calls())
    site.open_gate()
    site.finish(site.score(WORDS))
    assert sorted(word for word, *_ in site.calls()[before:]) == sorted({*WORDS} - {*saved})
    assert site.record().stage is Stage.DONE


@pytest.mark.parametrize("number", STOPS)
@pytest.mark.parametrize("launch", [alone, mpich, openmpi])
def test_a_signal_to_the_job_stops_it_resumably(site, launch, number):
    process = reach_the_gate(site, launch(3))
    os.killpg(process.pid, number)  # as a terminal does: without a launcher, the trainers get it too
    if launch is openmpi and number != signal.SIGUSR1:
        site.finish(process, status=1, seconds=PROMPT)  # its mpirun aborts, whatever the ranks return
    else:
        assert f"stopped by {number.name}" in one_message(site.finish(process, 75, PROMPT))
    assert_resumes_without_repeating(site)


@pytest.mark.parametrize(
    ("launch", "number"), [(mpich, signal.SIGUSR1), (openmpi, signal.SIGTERM), (openmpi, signal.SIGINT)]
)
def test_a_signal_to_one_worker_stops_the_job(site, launch, number):
    process = reach_the_gate(site, launch(3))
    send(site.rank(2), number)
    assert f"stopped by {number.name}" in one_message(site.finish(process, 75, PROMPT))
    assert_resumes_without_repeating(site)


def test_signals_to_a_trainer_alone_do_nothing(site):
    process = site.score(["wait"])
    until(site.calls, "the trainer to start")
    [trainer] = (member.pid for member in site.members() if member.trainer)
    for number in STOPS:
        send(trainer, number)
    site.open_gate()
    site.finish(process)
    assert len(site.calls()) == 1 and site.results()["wait"].fitness == 4


@pytest.mark.parametrize("launch", [alone, mpich])
def test_a_signal_stops_a_master_that_is_still_getting_the_data(site, launch):
    slow = "import gecnn.data.sources as s; s.prepare = lambda *_: (open('fetching', 'w'), time.sleep(600))"
    process = site.start("evolve", launcher=launch(2), env=site.inject(slow))
    until((site.folder / "fetching").exists, "the download")
    process.send_signal(signal.SIGUSR1)
    assert "stopped by SIGUSR1" in one_message(site.finish(process, 75, PROMPT))


def test_a_stuck_worker_does_not_keep_a_warned_job_from_stopping(site):
    process = reach_the_gate(site, mpich(3))
    send(site.rank(2), signal.SIGSTOP)
    send(site.rank(0), signal.SIGUSR1)
    message = one_message(site.finish(process, 75, 3 * PROMPT))
    assert "stopped by SIGUSR1" in message and "rank 2 has been silent" in message
    assert_resumes_without_repeating(site)


NETWORK = "Conv2D 4 3x3 relu, MaxPooling2D 4x4 same, Dropout 0.3, Dense 16, Dense 10"
LONG = *("evolve", *TINY, "--grammar", "one.bnf", "--retrain", 1), *("--set", "final.epochs=30")
LONG += "--set", "training.batch_size=16"
# Logs each epoch as it starts, and crawls from the epoch CRAWL on, so that the test is always in time.
WATCHED = """
from gecnn.training.loop import Loop

train = Loop._train_epoch

def watched(loop, sweep):
    if loop.job.test:
        print(len(loop.curve), file=open("epochs.log", "a"))
    for turn in train(loop, sweep):
        time.sleep(0.3 * (loop.job.test and len(loop.curve) >= int(os.environ["CRAWL"])))
        yield turn

Loop._train_epoch = watched
"""


def start_long(site, *options, crawl=30, launcher=()):
    (site.folder / "one.bnf").write_text(f"<net> ::= '{NETWORK}'")
    (site.folder / "epochs.log").write_text("")
    env = site.inject(WATCHED, "trainer") | {"CRAWL": str(crawl)}
    return site.start(*LONG, *options, launcher=launcher, env=env)


def epochs(site):
    return [int(word) for word in (site.folder / "epochs.log").read_text().split()]


def final(site):
    """The final training's curve, test accuracy and weights."""
    [again] = site.record().retrainings
    weights = (site.folder / "checkpoint.h5.files" / again.result.weights).read_bytes()
    return replace(again.result, seconds=0, started=0, ended=0, worker=""), weights


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("uninterrupted")) as site:
        site.finish(start_long(site))
    assert epochs(site) == list(range(30)) and final(site)[0].test > 0.3
    return final(site)


def test_a_training_longer_than_any_allocation_ends_as_if_uninterrupted(site, uninterrupted):
    reached = 0
    for launch, crawl in (mpich, 5), (openmpi, 12), (alone, 20):
        process = start_long(site, crawl=crawl, launcher=launch(2))
        until(lambda crawl=crawl: crawl + 1 in epochs(site), "some epochs")
        process.send_signal(signal.SIGUSR1)
        site.finish(process, 75, PROMPT)
        assert reached <= epochs(site)[0] <= reached + 1
        reached = epochs(site)[-1]
    site.finish(start_long(site))
    assert epochs(site)[0] >= reached and final(site) == uninterrupted
    assert [file.name for file in site.folder.glob("*.files/*.safetensors") if "state" in file.name] == []


def test_a_killed_training_goes_on_from_its_periodic_save_or_anew_from_the_checkpoint_alone(
    site, uninterrupted
):
    process = start_long(site, "--set", "cluster.save_seconds=0.5", crawl=5)
    site.await_record(process, lambda record: any(r.state and r.passed > 5 for r in record.retrainings))
    site.kill_all()
    site.finish(process, status=-signal.SIGKILL)
    with Site(site.folder / "elsewhere") as bare:
        shutil.copy(site.checkpoint, bare.checkpoint)
        bare.finish(start_long(bare))
    site.finish(start_long(site))
    assert epochs(site)[0] >= 5 and final(site) == uninterrupted
    assert epochs(bare)[0] == 0 and final(bare) == uninterrupted


def test_a_signal_stops_train_and_export_and_the_same_command_goes_on(site, uninterrupted):
    def interrupt_and_resume(*command):
        env = site.inject(WATCHED, "trainer")
        (site.folder / "epochs.log").write_text("")
        process = site.start(*command, env=env | {"CRAWL": "5"})
        until(lambda: 6 in epochs(site), "some epochs")
        process.send_signal(signal.SIGTERM)
        site.finish(process, 75, PROMPT)
        (site.folder / "epochs.log").write_text("")
        done = site.run(*command, env=env | {"CRAWL": "99"})
        assert epochs(site)[0] >= 6 and not list(site.folder.glob("gecnn-training-*"))
        return done.stdout

    site.finish(start_long(site, "--retrain", 0))
    interrupt_and_resume("export")
    assert (site.folder / "model/model.safetensors").read_bytes() == uninterrupted[1]
    train = "train", NETWORK, *TINY, "--epochs", 12, "--set", "training.batch_size=16", "--json"
    resumed, whole = json.loads(interrupt_and_resume(*train)), json.loads(site.run(*train).stdout)
    assert resumed["curve"] == whole["curve"] and resumed["test"] == whole["test"]
