"""Beam's local runner, supervised: `runner` in the driver watches `engine` in a process group."""
