"""Settles what a run will do: its inputs, tokenizer and rules, and what can be reused."""
