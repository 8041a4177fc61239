"""What the network is asked to classify."""
