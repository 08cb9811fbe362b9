"""Launch-bound CuPy under twenty Python frames, measured as bench.h measures."""

import json
import sys
import time

import cupy

BURST = 100
LAYERS = 17

values = cupy.zeros(64, dtype=cupy.float32)


def burst(depth):
    if depth:
        return burst(depth - 1)
    before = time.thread_time_ns()
    for _ in range(BURST // 2):
        cupy.add(values, values, out=values)
        cupy.negative(values, out=values)
    return time.thread_time_ns() - before


def launches(ms):
    end, cpu_ns, operations = time.monotonic() + ms / 1000, 0, 0
    while not operations or time.monotonic() < end:
        cpu_ns += burst(LAYERS)
        operations += BURST
        cupy.cuda.get_current_stream().synchronize()
    return {"step": "launches", "operations": operations, "cpu_ns": cpu_ns}


launches(0)
print(json.dumps({"step": "ready"}), flush=True)
for line in sys.stdin:
    print(json.dumps(launches(int(line.removeprefix("launches ms=")))), flush=True)
