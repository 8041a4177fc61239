"""How neighbors carry out one exchange, and how features reach the sink."""
