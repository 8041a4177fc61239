"""The report: a page and its figures, drawn from stored results alone."""
