"""Runs a job step by step, from stdin, as steps.h does for the other workloads."""

import json
import os
import select
import sys


def say(step):
    print(json.dumps({"step": step, "pid": os.getpid()}), flush=True)


def run(train, evaluate):
    """`train n=N` trains N times, and `train n=-1 every=NS` until the next line."""
    say("ready")
    # Unbuffered, so that select can tell whether another line waits.
    lines = open(sys.stdin.fileno(), "rb", buffering=0)  # noqa: SIM115
    for line in lines:
        match line.decode().split():
            case []:
                continue
            case ["train", "n=-1", every]:
                pause = int(every.removeprefix("every=")) / 1e9
                while not select.select([lines], [], [], pause)[0]:
                    train()
            case ["train", turns]:
                for _ in range(int(turns.removeprefix("n="))):
                    train()
            case ["evaluate"]:
                evaluate()
            case _:
                sys.exit(f"no such step: {line}")
        say(line.split()[0].decode())
