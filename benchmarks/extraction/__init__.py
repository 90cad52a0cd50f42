"""How well the main content is found, and the script that fits its model."""
