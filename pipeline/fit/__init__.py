"""The correction that the matches and the image ask for, with its posterior."""
