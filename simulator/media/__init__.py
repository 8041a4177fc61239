"""What carries frames between neighbors."""
