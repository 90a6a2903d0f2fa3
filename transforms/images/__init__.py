"""Images: loading and checking them, and the tokens that each becomes. No pixel is computed."""
