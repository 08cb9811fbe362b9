"""A tinygrad job: a linear model that is trained under tinygrad's JIT."""

import steps
from tinygrad import Tensor, TinyJit

BATCH = [[float(row + column) for column in range(16)] for row in range(8)]

weights = Tensor.ones(16, 4).contiguous().realize()


@TinyJit
def descend(inputs):
    loss = (inputs @ weights).relu().square().mean()
    (gradient,) = loss.gradient(weights)
    Tensor.realize(loss, weights.assign(weights - 0.1 * gradient))
    return loss


def train():
    inputs = Tensor(BATCH).realize()
    for _ in range(8):
        loss = descend(inputs)
    loss.item()
    # No kernel runs on the simulator, but what the runtime copies does arrive.
    assert inputs.tolist() == BATCH


def evaluate():
    (Tensor(BATCH) @ weights).softmax().tolist()


steps.run(train, evaluate)
