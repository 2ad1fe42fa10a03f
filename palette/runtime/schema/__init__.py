"""Reads JSON Schemas as they come, and checks arguments against them."""
