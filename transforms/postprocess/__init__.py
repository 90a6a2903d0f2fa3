"""The rules of the second stage, which works across rows. They know nothing of Beam."""
