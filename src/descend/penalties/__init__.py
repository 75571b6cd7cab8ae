"""Penalties and constraints."""
