"""Launch-bound CuPy under twenty Python frames, measured as bench.h measures."""

import json
import sys
import time

import cupy

BURST = 100
LAYERS = 17

values = cupy.zeros(64, dtype=cupy.float32)


def burst():
    before = time.thread_time_ns()
    for _ in range(BURST // 2):
        cupy.add(values, values, out=values)
        cupy.negative(values, out=values)
    return time.thread_time_ns() - before


def layer(inner):
    """Each has code of its own, as a framework's functions have."""

    def call():
        return inner()

    call.__code__ = call.__code__.replace()
    return call


for _ in range(LAYERS):
    burst = layer(burst)


def launches(ms):
    end, cpu_ns, operations = time.monotonic() + ms / 1000, 0, 0
    while not operations or time.monotonic() < end:
        cpu_ns += burst()
        operations += BURST
        cupy.cuda.get_current_stream().synchronize()
    return {"step": "launches", "operations": operations, "cpu_ns": cpu_ns}


launches(0)
print(json.dumps({"step": "ready"}), flush=True)
for line in sys.stdin:
    print(json.dumps(launches(int(line.removeprefix("launches ms=")))), flush=True)
