"""Many files as one source. Mosaicking and stacking work on items, and know no format."""
