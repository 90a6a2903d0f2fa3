"""The two stages of a run: tokenize, which works unit by unit, and postprocess."""
