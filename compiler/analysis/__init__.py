"""Facts about a module that passes and the simulator share."""
