"""The tokenizer as workers see it."""
