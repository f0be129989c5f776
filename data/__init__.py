"""The seeded scene simulator, and the inputs of the demo."""
