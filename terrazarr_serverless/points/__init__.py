"""Point clouds, which become rasters of cells."""
