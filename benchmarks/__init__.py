"""Runs pyplex beside its peers. benchmarks/run starts it; docs/performance.md has the method."""
