"""Shows rows token by token, from raw input or a finished output. The report uses it too."""
