"""Makes a traced write, which is a copy, a write in place again under Inductor."""
