"""What a ledger's entries mean, and what the next entry must be. Free of I/O and clocks.

The guard, a formal check, a replay and the simulations all decide through these functions.
"""
