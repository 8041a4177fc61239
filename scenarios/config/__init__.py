"""A scenario as users write and change it."""
