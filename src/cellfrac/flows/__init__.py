"""Prefect flows, thin over the public functions."""
