"""How a message becomes bytes."""
