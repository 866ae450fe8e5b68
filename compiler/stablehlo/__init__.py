"""StableHLO and Shardy: reader and printer, through jaxlib."""
