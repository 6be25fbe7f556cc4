"""The epidemiologist's questions, written once for every quantile method."""
