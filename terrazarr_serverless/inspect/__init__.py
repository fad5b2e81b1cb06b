"""What reads a finished store: its pyramids, its statistics and its ledger."""
