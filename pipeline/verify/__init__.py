"""`tokenloom verify`: checks an output's files and rows, and that it was made for a model."""
