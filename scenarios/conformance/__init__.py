"""`aggsim check-protocol`: small scenarios that show up a protocol's faults."""
