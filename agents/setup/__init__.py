"""What is worked out before an inference: the schedule, and each node's briefing."""
