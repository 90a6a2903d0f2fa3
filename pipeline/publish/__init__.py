"""From a draft to the output: the gates, the commit, and the clean-up after it."""
