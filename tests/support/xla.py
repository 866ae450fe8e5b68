"""XLA's own parser, as an oracle."""

from jaxlib import _hlo


def xla_parse(text):
    """Raises if XLA rejects the text."""
    return _hlo.hlo_module_from_text(text)
