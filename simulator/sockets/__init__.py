"""One node in real time, whose neighbors are other processes."""
