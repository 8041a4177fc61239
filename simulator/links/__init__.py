"""What a link does to a frame: delay, loss and duplication."""
