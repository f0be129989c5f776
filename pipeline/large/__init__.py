"""A large scene is examined block by block, at full resolution."""
