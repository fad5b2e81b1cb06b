"""Many conversions in one command."""
