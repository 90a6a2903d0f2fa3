"""Texts to token ids. The reference is always right; an encoder in `fast/` must equal it."""
