"""The models' own code, which goes into their packages."""
