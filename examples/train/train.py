"""Trains a small neural network to tell two spirals apart, with nothing but Python."""

import math
import os
import random
from collections.abc import Iterator, Sequence

EPOCHS = int(os.environ.get("EPOCHS", "40"))
HIDDEN = int(os.environ.get("HIDDEN", "24"))
LEARNING_RATE = float(os.environ.get("LEARNING_RATE", "0.02"))

chance = random.Random(0)


def spirals(count: int) -> Iterator[tuple[Sequence[float], int]]:
    for index in range(count):
        label, radius = index % 2, chance.uniform(0.1, 1)
        angle = radius * 4 * math.pi + label * math.pi + chance.gauss(0, 0.2)
        yield (3 * radius * math.cos(angle), 3 * radius * math.sin(angle), 1.0), label


def dot(left: Sequence[float], right: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(left, right))  # noqa: B905 - jobs may have Python 3.9


class Network:
    def __init__(self) -> None:
        self.hidden = [[chance.gauss(0, 1) for _ in range(3)] for _ in range(HIDDEN)]
        self.output = [chance.gauss(0, 0.2) for _ in range(HIDDEN)]

    def predict(self, point: Sequence[float]) -> tuple[list[float], float]:
        activations = [math.tanh(dot(weights, point)) for weights in self.hidden]
        return activations, 1 / (1 + math.exp(-dot(self.output, activations)))

    def learn(self, point: Sequence[float], label: int) -> float:
        activations, belief = self.predict(point)
        step = LEARNING_RATE * (belief - label)
        for unit, activation in enumerate(activations):
            blame = step * self.output[unit] * (1 - activation**2)
            self.output[unit] -= step * activation
            for axis, value in enumerate(point):
                self.hidden[unit][axis] -= blame * value
        return -math.log(belief if label else 1 - belief)


network, training, held_out = Network(), list(spirals(1000)), list(spirals(200))
for epoch in range(1, EPOCHS + 1):
    chance.shuffle(training)
    loss = sum(network.learn(*example) for example in training) / len(training)
    accuracy = sum(round(network.predict(point)[1]) == label for point, label in held_out) / len(held_out)
    if epoch == 1 or epoch % 4 == 0:
        print(f"epoch {epoch:3}  loss {loss:.4f}  held-out accuracy {accuracy:4.0%}  {'#' * round(loss * 60)}")
