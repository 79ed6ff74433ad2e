"""Runs the models in a Triton repository, as their config.pbtxt describes them."""
