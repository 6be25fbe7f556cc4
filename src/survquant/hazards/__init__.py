"""Cox, weighted Cox and Fine-Gray regression, on one risk-set sweep."""
