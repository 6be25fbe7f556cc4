"""Growing survival trees, and reading them."""
