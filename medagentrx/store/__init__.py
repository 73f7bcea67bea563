"""What a study keeps on disk: its ledger, its sets of patients, and its models' scores on them."""
