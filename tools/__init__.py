"""Building, emulating and demonstrating torch_armops. Run each module from the top of the checkout."""
