"""The options of a run: their declaration, their loading, and those that go to Beam."""
