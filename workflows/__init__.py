"""What users run: register, evaluate, batch, report and the command line."""
