"""Devices, links, routes and placement."""
