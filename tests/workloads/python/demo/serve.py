"""A server that never frees its cache, so that attention takes ever longer."""

import gpu


def grow_cache():
    gpu.empty(mib=4)


def answer(cached):
    for _ in range(16):
        gpu.attention(us=1400 + 20 * min(cached, 1000))
        gpu.linear()
    gpu.item()


gpu.load_model(gib=16, device=1)
print("running", flush=True)
for cached in range(30_000):
    grow_cache()
    answer(cached)
