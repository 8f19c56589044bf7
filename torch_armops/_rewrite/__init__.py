"""From a captured graph to a program on our operators."""
