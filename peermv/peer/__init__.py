"""The one kind of node."""
