"""A CuPy job: kernels that are compiled on first use, two streams, copies, a graph and a range."""

import cupy
import numpy
import steps
from cupy.cuda import nvtx

SIZE = 1 << 18

descend = cupy.ElementwiseKernel(
    "float32 gradient", "float32 weight", "weight -= 0.1f * gradient", "descend"
)
batch = numpy.arange(SIZE, dtype=numpy.float32)
weights = cupy.zeros(SIZE, dtype=cupy.float32)
gradient = cupy.zeros_like(weights)
side = cupy.cuda.Stream(non_blocking=True)

descend(gradient, weights)
with side:
    side.begin_capture()
    for _ in range(20):
        descend(gradient, weights)
    optimizer = side.end_capture()


def train():
    inputs = cupy.asarray(batch)
    cupy.multiply(inputs, weights, out=gradient)
    side.wait_event(cupy.cuda.get_current_stream().record())
    nvtx.RangePush("optimize")
    optimizer.launch(side)
    nvtx.RangePop()
    with side:
        float(weights.sum())
    # No kernel runs on the simulator, but what the runtime copies and fills does arrive.
    gradient.data.copy_from_device(inputs.data, inputs.nbytes)
    assert (gradient.get() == batch).all()
    inputs.data.memset(0, inputs.nbytes)
    assert not inputs.get().any()


def evaluate():
    cupy.tanh(weights).get()


steps.run(train, evaluate)
