"""Standard errors, goodness of fit, influence, intervals and warnings."""
