"""Commands for a published output: versions, rollback, pin, diff, trace, purge."""
