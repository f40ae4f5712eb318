"""Runs the real command line, alone or under a real launcher."""

import json
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

from gecnn.checkpoint.file import load

GECNN = [sys.executable, "-m", "gecnn"]
LOOPBACK = Path(__file__).with_name("loopback.sh")
# A search that really trains, in a fraction of a second per network.
TINY = [
    *("--set", "data.train_images=150", "--set", "data.validation_images=200"),
    *("--set", "search.max_flops=6e6", "--set", "final.epochs=3", "--epochs", "2", "--device", "cpu"),
]


@cache
def offline():
    """A prefix that confines a command to loopback, where this user may."""
    return [LOOPBACK] if subprocess.run([LOOPBACK, "true"], capture_output=True).returncode == 0 else []


def private_tmpfs(folder, size):
    """A prefix under which the folder is a new file system, which ends with the command."""
    mount = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", mount, folder]


def mpich(ranks):
    """The venv's own launcher, or none for no ranks. Killed as it starts, it leaves shared memory behind."""
    if not ranks:
        return []
    memory = private_tmpfs("/dev/shm", "1g") if offline() else ()
    return [*memory, *offline(), Path(sys.executable).with_name("mpirun"), "-n", ranks]


def start(*arguments, cwd, launcher=(), env=None, program=GECNN):
    command = [str(word) for word in (*launcher, *program, *arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = {**os.environ, **(env or {})}
    return subprocess.Popen(command, cwd=cwd, env=environment, text=True, start_new_session=True, **pipes)


def finish(process, status=0, stdin=None, seconds=300):
    try:
        out, err = process.communicate(stdin, seconds)
    finally:
        process.kill()
    assert status is None or process.returncode == status, f"status {process.returncode}\n{out}\n{err}"
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def gecnn(*arguments, status=0, stdin=None, **options):
    return finish(start(*arguments, **options), status, stdin)


def refused(*arguments, status=2, **options):
    """The one message of an expected error."""
    message = gecnn(*arguments, status=status, **options).stderr
    assert "Traceback" not in message and message.count("gecnn: ") == 1, message
    return message


def history(folder):
    return [json.loads(line) for line in gecnn("history", "--json", cwd=folder).stdout.splitlines()]


def await_record(process, folder, condition, seconds=120):
    """The running search's record, once it meets the condition."""
    deadline, path = time.monotonic() + seconds, folder / "checkpoint.h5"
    while not (path.exists() and condition(record := load(path))):
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "the search never got there"
        time.sleep(0.05)
    return record
