"""Shows results: terminal, pictures, traces and HTML."""
