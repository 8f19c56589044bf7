"""Programs written with other libraries, before and after `accelerate`. They need an environment of their own."""
