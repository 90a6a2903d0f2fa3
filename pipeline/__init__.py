"""The driver and the commands. Start reading at `run.py`, and then at `graph.py`."""
