"""One file for each task, which turns its kind of record into rows."""
