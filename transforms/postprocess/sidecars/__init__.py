"""Sidecars: tables made from a unit's text and stored beside its shard, for later runs to reuse."""
