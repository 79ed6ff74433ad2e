"""A module for each kind of model file. runtime/replicas/package.cpp has the table of them."""
