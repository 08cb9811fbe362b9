"""A job that looks up a token beyond the end of its vocabulary."""

import gpu

VOCABULARY = 32_768


def step(token):
    gpu.embedding(token, VOCABULARY)
    gpu.attention()
    gpu.linear()
    gpu.item()


gpu.load_model(gib=24)
for token in range(32_700, 32_800):
    step(token)
