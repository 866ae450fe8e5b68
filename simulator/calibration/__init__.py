"""Fits topologies, devices and op times to measurements."""
