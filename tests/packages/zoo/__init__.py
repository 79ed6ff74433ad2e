"""The models that make_models.py packages. The interpreters under test cannot import them."""
