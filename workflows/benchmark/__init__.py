"""The measurements behind the performance page: `make bench`."""
