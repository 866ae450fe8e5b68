"""The SimPy model: one process per class of devices, and flows that share links."""
