"""What the dispatcher calls in Python, and the reading of arguments that goes with it."""
