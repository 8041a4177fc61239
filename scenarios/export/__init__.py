"""A folder for each node, and a node that runs from its folder."""
