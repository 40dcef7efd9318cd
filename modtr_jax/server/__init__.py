"""`modtr serve`: one detector in memory, and a translator or an adapter for each modality."""
