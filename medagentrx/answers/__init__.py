"""From measurements to the one bit that the agent hears, and a forecast of that bit."""
