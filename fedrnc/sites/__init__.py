"""What a site stores on its own disk: its ledger, its buffers and its own files."""
