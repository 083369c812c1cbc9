"""A folder for PYTHONPATH. See sitecustomize.py."""
