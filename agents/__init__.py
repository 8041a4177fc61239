"""What a node does, the same model in matrix form, node selection and training."""
