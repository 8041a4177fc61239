"""What is computed: each model's formula, its weights, and its file."""
