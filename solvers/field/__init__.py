"""The displacement field and its posterior, which the solvers, the fit, the verdict and the stated error all use."""
