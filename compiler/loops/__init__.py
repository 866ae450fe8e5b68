"""Counted loops, and moving part of a body to the trip before."""
