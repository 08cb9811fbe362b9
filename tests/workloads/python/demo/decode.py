"""A job whose kernels are shorter than the time that it takes to launch them."""

import time

import gpu


def layer():
    for operator in (gpu.attention, gpu.linear):
        time.sleep(0.0002)  # Stands for a framework's own work.
        operator(us=8)


gpu.load_model(gib=8)
print("running", flush=True)
while True:
    for _ in range(32):
        layer()
    token = gpu.item()
