"""The task of the user's own measurements."""
