"""Nodes exactly a radius apart are linked, however their decimals round."""

# The factor on a radius, for fixed graphs and for nodes that move.
LEEWAY = 1 + 1e-9
