"""Sweeps as users ask for them: with a report, or as one of the paper's tables."""
