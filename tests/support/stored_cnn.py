"""The factory that `data/stored/runs/own-cnn` was trained with."""

from torch import nn


def perceptron(features, q, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(features * q, 4), nn.Tanh(), nn.Linear(4, outputs))
