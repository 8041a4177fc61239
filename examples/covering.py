"""Robots cover a density of which each sees only a patch. Run it with coverage.toml."""

import numpy as np
import torch
from torch import nn

from aggsim import Environment, Model


class Attention(Model):
    """A GNN with attention. A message is a robot's position and three learned numbers."""

    hidden: int = 64
    heads: int = 4

    def build(self, features, outputs):
        self.encode = mlp(features, self.hidden, self.hidden)
        self.say = nn.Linear(self.hidden, 3)
        self.listen = mlp(2 + 3 + 3, self.hidden, self.heads + self.hidden)
        self.steer = mlp(2 * self.hidden, self.hidden, outputs)

    async def run(self, fabric, x):
        own = self.encode(x)
        message = torch.cat([x[..., :2], self.say(own)], dim=2)
        heard = await fabric.gather(message)
        mine = heard.to_each(message)
        pairs = torch.cat([heard.rows - mine, mine[..., 2:]], dim=2)
        scores, values = self.listen(pairs).split([self.heads, self.hidden], dim=2)
        # For each head, a softmax over those heard and over nobody, who has the score 0.
        weights = scores.clamp(max=20).exp().repeat_interleave(self.hidden // self.heads, dim=2)
        attended = heard.sum(weights * values) / (1 + heard.sum(weights))
        return self.steer(torch.cat([own, attended], dim=2))


def mlp(inputs, hidden, outputs):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


class Coverage(Environment):
    """Robots that spread out over a density of events.

    The cost is the mean squared distance from an event to the nearest robot.
    """

    cost_name = "squared distance"

    side: float = 8.0
    peaks: int = 5
    top_speed: float = 1.0

    def reset(self, rng):
        self.places = rng.uniform(0, self.side, (self.nodes, 2))
        self.centers = rng.uniform(0.1 * self.side, 0.9 * self.side, (self.peaks, 2))
        self.cells = square(np.linspace(0, self.side, 33))
        self.mass = self.density(self.cells) / self.density(self.cells).sum()

    def density(self, points):
        squares = ((points[..., None, :] - self.centers) ** 2).sum(axis=-1)
        is_inside = ((points >= 0) & (points <= self.side)).all(axis=-1)
        return (0.02 + np.exp(-squares / 1.5).sum(axis=-1)) * is_inside

    def positions(self):
        return self.places

    def sense(self):
        """Each robot's position, and the density's square root on a 5 by 5 grid within 1 m."""
        patch = self.density(self.places[:, None] + square(np.linspace(-1, 1, 5)))
        return np.hstack([self.places, np.sqrt(patch)])

    def targets(self):
        """The expert knows all of the density, and heads for each cell's center of mass (Lloyd)."""
        owned = self.mass[:, None] * np.eye(self.nodes)[self._squares().argmin(axis=1)]
        pulls = owned.T @ self.cells - owned.sum(axis=0)[:, None] * self.places
        return self._limited(2 * pulls / (owned.sum(axis=0)[:, None] + 1e-12))

    def act(self, actions):
        self.places = (self.places + self._limited(actions) * self.period).clip(0, self.side)
        return self.mass @ self._squares().min(axis=1)

    def draw_background(self, axes):
        shades = self.mass.reshape(33, 33)
        axes.imshow(shades, cmap="Oranges", alpha=0.6, origin="lower", extent=[0, self.side] * 2)

    def pair(self, own, theirs):
        """Features for the built-in controller: a neighbor's offset, nearness and mean density."""
        apart = theirs[:, :2] - own[:, :2]
        near = np.exp(-(apart**2).sum(axis=1, keepdims=True) / [0.5, 2, 8])
        weights = np.hstack([near, near * theirs[:, 2:].mean(axis=1, keepdims=True)])
        return np.hstack([weights, weights * apart[:, :1], weights * apart[:, 1:]])

    def alone(self, own):
        return own

    def _squares(self):
        return ((self.cells[:, None] - self.places) ** 2).sum(axis=2)

    def _limited(self, velocities):
        speeds = np.linalg.norm(velocities, axis=1, keepdims=True)
        return velocities / np.maximum(speeds / self.top_speed, 1)


def square(steps):
    return np.stack(np.meshgrid(steps, steps), axis=2).reshape(-1, 2)
