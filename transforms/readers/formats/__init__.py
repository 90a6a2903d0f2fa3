"""One file for each input format. `readers/source.py` has the table of them."""
