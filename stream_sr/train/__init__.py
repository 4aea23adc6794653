"""`stream-sr train`: from the user's files to model files."""
