"""Turns a per-device program and a topology into timed events."""
