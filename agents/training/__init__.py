"""Central training, and the constants that a model takes from its samples."""
