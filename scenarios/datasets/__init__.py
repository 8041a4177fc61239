"""Published data sets, downloaded on first use or taken from a data folder."""
