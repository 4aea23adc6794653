"""The networks, their files, their training and its data."""
