"""Stages the tokenizer: resolves `--tokenizer` once, into a folder that workers read."""
