"""From blocks of the design matrix to coefficients."""
