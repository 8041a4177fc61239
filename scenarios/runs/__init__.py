"""One run: from a scenario to its figures and its folder."""
