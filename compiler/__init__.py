"""Reads, analyses, rewrites and prints programs."""
