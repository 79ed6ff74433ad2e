"""The models' own code, which goes into their packages. It needs only torch."""
