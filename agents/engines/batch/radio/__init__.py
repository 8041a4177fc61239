"""Radios on the batch engine: a compiled simulation of who hears whom, with no values."""
