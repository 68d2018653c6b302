"""Encodes, parses and validates the data that qctl stores. Nothing here connects to Redis."""
