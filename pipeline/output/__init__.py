"""The output folder: its format, its lock, and publishing into it."""
