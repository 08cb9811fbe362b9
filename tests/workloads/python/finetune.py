"""The demo's hung job. Its argument is demo_library."""

import ctypes
import sys

import steps

gpu = ctypes.CDLL(sys.argv[1])


def average_gradients():
    gpu.all_reduce()
    gpu.run_layers(4)
    gpu.synchronize()


def train():
    gpu.run_layers(4)
    average_gradients()


steps.say("ready")
gpu.load_model(sys.stdin.readline().encode())
steps.say("load")
sys.stdin.readline()
train()
