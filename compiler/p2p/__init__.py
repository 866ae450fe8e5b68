"""Send/recv chains: how they are recognised and ordered."""
