# Say which model the scores come from. `modification_id` is one of those in change-plan.yaml.
version: candidate-1
modification_id: M1
