"""The C++ target: prints the IR, and has Inductor compile and call it."""
