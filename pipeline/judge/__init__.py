"""Whether a placement is right, place by place, and how large its error is."""
