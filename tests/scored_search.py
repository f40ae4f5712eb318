"""`python scored_search.py SETTINGS CHECKPOINT`: a search without torch, over words that misbehave."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

import gecnn


def rank_in(environment):
    return int(environment.get("PMI_RANK") or environment.get("OMPI_COMM_WORLD_RANK", 0))


def fitness(tokens):
    [word] = tokens
    rank = rank_in(psutil.Process(os.getppid()).environ())
    with Path("calls.log").open("a") as log:
        print(json.dumps([word, socket.gethostname(), rank, os.environ["CUDA_VISIBLE_DEVICES"]]), file=log)
    while word.startswith("wait") and not Path("gate").exists():
        time.sleep(0.05)
    match word:
        case "hang":
            subprocess.run(["sleep", "600"])
        case "exit":
            if not os.fork():  # a helper that holds the trainer's pipe open
                while not Path("gate").exists():
                    time.sleep(0.05)
            os._exit(3)
        case "killed":
            signal.raise_signal(signal.SIGKILL)
        case "garbled":
            raise ValueError("a\0b\udcff")
        case "mpi":
            from mpi4py import MPI

            return MPI.COMM_WORLD.size
        case "nested":
            grammar = Path("inner.bnf")
            grammar.write_text("<word> ::= 'a' | 'abc'")
            settings = {"search.grammar": grammar, "search.engine": "random"}
            record = gecnn.evolve(settings=settings, fitness=lambda words: len(words[0]), checkpoint=None)
            return record.winner.result.fitness
        case "talk":
            print("said by the fitness function")
    return len(word)


try:
    gecnn.evolve(settings=json.loads(sys.argv[1]), fitness=fitness, checkpoint=sys.argv[2])
except gecnn.GecnnError as error:
    if not rank_in(os.environ):
        print(f"gecnn: {error}", file=sys.stderr)
        sys.exit(error.status)
