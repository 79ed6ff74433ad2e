"""Needs a module that exists only while it is packaged."""

import not_installed_anywhere


class Needy:
    def __call__(self):
        return not_installed_anywhere.ANSWER
