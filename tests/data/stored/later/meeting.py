"""A world of your own: robots that are to meet at a point. Run it with meeting.toml."""

import numpy as np

from aggsim import Environment


class Meeting(Environment):
    cost_name = "distance from the center"

    side: float = 3.0  # of the square that they start in
    top_speed: float = 1.0

    def reset(self, rng):
        self.places = rng.uniform(0, self.side, (self.nodes, 2))

    def positions(self):
        return self.places

    def sense(self):
        return self.places

    def targets(self):
        """The expert knows where the center is."""
        return self._limited(3 * (self.places.mean(axis=0) - self.places))

    def act(self, actions):
        self.places = self.places + self._limited(actions) * self.period
        return np.linalg.norm(self.places - self.places.mean(axis=0), axis=1).mean()

    def local(self, features, gain):
        """By default, the features are the sum of the neighbors' readings less the node's own."""
        return gain * features

    def _limited(self, velocities):
        speeds = np.linalg.norm(velocities, axis=1, keepdims=True)
        return velocities / np.maximum(speeds / self.top_speed, 1)
