"""Moves rows between workers, from the shards of the units to those of the output."""
