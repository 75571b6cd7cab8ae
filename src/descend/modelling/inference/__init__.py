"""How precise a fit is: standard errors, the deviance and the AIC."""
