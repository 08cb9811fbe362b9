"""A training loop whose GPU waits for its data. --prefetch cures that."""

import sys
import time

import gpu


def next_batch():
    time.sleep(0.06)


def forward():
    for _ in range(16):
        gpu.attention()
        gpu.linear()


def step():
    with gpu.nvtx_range("forward"):
        forward()
    with gpu.nvtx_range("optimizer"):
        gpu.adam_step()


gpu.load_model(gib=40)
print("running", flush=True)
while True:
    if "--prefetch" in sys.argv:
        step()
        next_batch()
    else:
        next_batch()
        step()
    loss = gpu.item()
