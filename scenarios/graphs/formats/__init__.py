"""Readers of graph files. Each lists a file's edges, and `reading` picks the one that fits."""
