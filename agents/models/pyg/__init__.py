"""PyTorch Geometric modules, unchanged, as models."""
