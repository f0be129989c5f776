"""The stages of a registration: read, extract, fit, judge, export."""
