"""The rules of the postprocess stage, which works across rows. They know nothing of Beam.

    decontaminate -> dedup -> near_dedup -> split -> mix -> limit -> shuffle -> pack -> pad

The steps up to `limit` read only each row's metadata, and `selection` combines them for one unit.
`sidecars/` prepares what they need of the text. `exchange/` moves the rows to their shards.
"""
