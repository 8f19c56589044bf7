"""A rewritten model as data: its steps, the calls that it serves, and the settings that it was made with."""
