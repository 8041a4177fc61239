"""One shared channel, and the MACs that decide when a node may use it."""
