"""The world: clock, topology, bus, wire format, media, faults and the ledger."""
