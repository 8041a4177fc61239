"""The tasks: what the nodes read, and what they must put out."""
