"""Arrays in, numbers out. No I/O, no clocks, no random state."""
