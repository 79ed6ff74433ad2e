"""The Python half of `pyplex optimize`. See docs/internals/compiler.md."""
