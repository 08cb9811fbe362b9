"""A job with a kernel that never ends."""

import gpu


def average_gradients():
    gpu.wait_for_peer()
    gpu.adam_step()
    gpu.item()


gpu.load_model(gib=24)
print("running", flush=True)
average_gradients()
