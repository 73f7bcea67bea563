"""From measurements to the one bit that the agent hears, and the chance that prices it."""
