"""Builds the native code, for setup.py and at first import.

Nothing here imports the rest of the package, so that setup.py can load it before anything is
built; and nothing imports torch until the torch layer is asked for.
"""
