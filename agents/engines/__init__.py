"""What turns samples into outcomes: the agents one by one, or arrays of many."""
