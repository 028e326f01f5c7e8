"""The built-in problem plugins, with one reduction per module."""
