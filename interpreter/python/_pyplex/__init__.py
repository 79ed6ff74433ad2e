"""pyplex's own code inside each interpreter. It is embedded in the bridge, and is not an API."""
