"""A node in plain C: its model compiled from a trace, beside a runtime that is written once."""
