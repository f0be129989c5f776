"""The measurements behind the performance page: `make bench`. It runs from a checkout, and is not in the wheel."""
