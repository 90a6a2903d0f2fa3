"""The values that every step shares: records, rows, rejects, statistics, errors."""
