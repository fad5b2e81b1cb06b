"""Sizes past which an input is refused at once. They lie well above real use."""

METADATA_BYTES = 16 * 2**20
"""One metadata document of a source, or the attributes of one variable or group."""

LIST_BYTES = 256 * 2**20
"""A tile list, a VRT or a jobs file."""

NESTING = 32
"""Depth of attribute values, and of groups."""

VARIABLES = 10_000
"""Arrays in a source, over all its groups."""

CARRIED_BYTES = 256 * 2**20
"""The coordinates and other variables of one group that are no rasters, and are carried along."""

TILES = 1_000_000
"""Files in a mosaic or a stack."""

CHANNELS = 1_000_000
"""Channels of one variable."""

SIDE = 2**25
"""Pixels along one axis."""

TASKS = 50_000_000
"""Windows of a run, the empty ones included."""

CHUNKS_PER_SHARD_SIDE = 512
"""shard_size / chunk_size."""
