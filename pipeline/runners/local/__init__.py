"""Runs jobs on this machine: `runner` is in the driver, and starts and watches `engine`."""
