"""Runs pyplex beside its peers.

benchmarks/run starts it; docs/reference/performance.md has the method.
"""
