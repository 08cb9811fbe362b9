"""One rank of a job that Slurm started, on the real RCCL.

Every rank gets each line of input, `RANKS ACTION...`, and answers it. Only the ranks named act.
An action that ends in `@1` uses the second communicator, which has a stream of its own.
"""

import ctypes
import json
import os
import signal
import sys
import time
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

RANK, SIZE = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
COUNT, FLOAT, SUM = c_size_t(1024), 7, 0
BLOCKING_SYNC, NON_BLOCKING_STREAM, RELAXED_CAPTURE = 4, 1, 2

hip, rccl = ctypes.CDLL("libamdhip64.so.7"), ctypes.CDLL("librccl.so.1")


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_byte * 128),)


def check(status):
    if status != 0:
        raise RuntimeError(f"status {status}")


def made_by(function, *arguments):
    handle = c_void_p()
    check(function(byref(handle), *arguments))
    return handle


class Group:
    def __init__(self, meeting_file):
        if RANK == 0:
            unique = UniqueId()
            check(rccl.ncclGetUniqueId(byref(unique)))
            meeting_file.with_suffix(".part").write_bytes(bytes(unique))
            meeting_file.with_suffix(".part").rename(meeting_file)
        while not meeting_file.exists():
            time.sleep(0.05)
        unique = UniqueId.from_buffer_copy(meeting_file.read_bytes())
        self.communicator = made_by(rccl.ncclCommInitRank, SIZE, unique, RANK)
        self.stream = made_by(hip.hipStreamCreateWithFlags, NON_BLOCKING_STREAM)
        self.data = made_by(hip.hipMalloc, c_size_t(1 << 20))
        self.graph = None

    def all_reduce(self):
        on = self.communicator, self.stream
        check(rccl.ncclAllReduce(self.data, self.data, COUNT, FLOAT, SUM, *on))

    def all_gather(self):
        on = self.communicator, self.stream
        check(rccl.ncclAllGather(self.data, self.data, COUNT, FLOAT, *on))

    def send(self):
        """From rank 0 to rank 1, so that the ranks' counts differ."""
        if RANK < 2:
            function = (rccl.ncclSend, rccl.ncclRecv)[RANK]
            check(function(self.data, COUNT, FLOAT, 1 - RANK, self.communicator, self.stream))

    def group(self):
        check(rccl.ncclGroupStart())
        self.all_reduce()
        self.all_reduce()
        check(rccl.ncclGroupEnd())

    def replay(self):
        if self.graph is None:
            check(hip.hipStreamBeginCapture(self.stream, RELAXED_CAPTURE))
            self.all_reduce()
            captured = c_void_p()
            check(hip.hipStreamEndCapture(self.stream, byref(captured)))
            self.graph = made_by(hip.hipGraphInstantiate, captured, None, None, c_size_t(0))
        check(hip.hipGraphLaunch(self.graph, self.stream))

    def compute(self):
        check(hip.hipMemsetAsync(self.data, 0, c_size_t(1 << 20), self.stream))

    def train(self):
        """Rank 3 is late for every all-reduce."""
        for _ in range(30):
            time.sleep(0.1 if RANK == 3 else 0)
            self.compute()
            self.all_reduce()
            self.sync()

    def sync(self):
        check(hip.hipStreamSynchronize(self.stream))

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)


def say(step):
    os.write(1, json.dumps({"step": step, "rank": RANK, "pid": os.getpid()}).encode() + b"\n")


def next_batch():
    return sys.stdin.readline()


def main():
    check(hip.hipSetDevice(int(os.environ["SLURM_LOCALID"])))
    check(hip.hipSetDeviceFlags(BLOCKING_SYNC))
    groups = [Group(Path(sys.argv[1]) / f"meeting-{number}") for number in range(2)]
    say("ready")
    while line := next_batch():
        ranks, *actions = line.split()
        for action in actions if ranks == "all" or str(RANK) in ranks.split(",") else []:
            name, _, number = action.partition("@")
            getattr(groups[int(number or 0)], name)()
        say(line.strip())
    # The simulated GPU moves no data, so RCCL's threads for the network would never end.
    os._exit(0)


main()
