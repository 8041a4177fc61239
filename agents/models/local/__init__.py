"""Models that are written round by round: the slides' extensions, PyG's, and users' own."""
