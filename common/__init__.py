"""What every layer needs: errors, units, limits and files."""
