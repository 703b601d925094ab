"""Finds files and text, and knows what .gitignore leaves out."""
