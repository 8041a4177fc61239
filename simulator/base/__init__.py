"""What every layer builds on: errors, array types, settings records and the stored format."""
