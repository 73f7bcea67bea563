"""The custodian's side of an evaluation: the files, the lock and the order of steps."""
