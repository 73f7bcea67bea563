"""What every layer speaks of: a cohort, scores, a task and its endpoints."""
