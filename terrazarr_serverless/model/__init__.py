"""The values that every other package shares: grids, sources, layers and keys."""
