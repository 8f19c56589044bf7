"""`precision`: narrower weights and products in a model whose values keep their type."""
