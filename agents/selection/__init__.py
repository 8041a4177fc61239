"""Which nodes keep a register and run a CNN."""
