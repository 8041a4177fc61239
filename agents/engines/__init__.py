"""The engines, which turn episodes into outcomes: on agents, as arrays, or on sockets."""
