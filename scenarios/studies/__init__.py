"""What users ask for: a run, a sweep with its report, or one of the paper's tables."""
