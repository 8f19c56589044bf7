"""The entry points for whole models."""
