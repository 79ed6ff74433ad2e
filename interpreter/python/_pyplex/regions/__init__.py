"""Runs the compiled regions of a file from `pyplex optimize`. See docs/internals/compiler.md."""
