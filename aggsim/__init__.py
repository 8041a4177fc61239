"""Simulate graph neural networks that run on the network itself."""
