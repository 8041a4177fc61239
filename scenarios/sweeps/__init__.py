"""Many runs of one scenario: crossed settings, repeated over seeds, resumable."""
