"""The fast path for simple completions, pairs and documents: Arrow columns from file to shard.

It takes only records about which there is nothing to decide or to report. Every other record goes
through `readers`, `normalize` and `tokenize`, which are the specification of what happens here.
"""
