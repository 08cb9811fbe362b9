"""Two ranks, of which one never gets its fourth batch."""

import itertools
import queue

import dist

group = dist.Group(size=2)


def next_batch(step):
    if group.rank == 1 and step == 4:
        print("running", flush=True)
        queue.Queue().get()


for step in itertools.count(1):
    next_batch(step)
    group.all_reduce()
