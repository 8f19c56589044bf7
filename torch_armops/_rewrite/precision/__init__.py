"""`precision`: 16-bit weights and products in a model whose values stay float32."""
