"""Moves rows between workers: from the shards of the units to the shards of the output."""
