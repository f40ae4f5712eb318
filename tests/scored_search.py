"""`python scored_search.py SETTINGS CHECKPOINT`: a search without torch, over words that misbehave."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import gecnn


def fitness(tokens):
    [word] = tokens
    rank = int(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK", 0))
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
        case "talk":
            print("said by the fitness function")
    return len(word)


try:
    gecnn.evolve(settings=json.loads(sys.argv[1]), fitness=fitness, checkpoint=sys.argv[2])
except gecnn.GecnnError as error:
    if not int(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK", 0)):
        print(f"gecnn: {error}", file=sys.stderr)
        sys.exit(error.status)
