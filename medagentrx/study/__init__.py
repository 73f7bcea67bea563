"""What can be done with a study: `init`, a look, a formal check, and the acts between checks."""
