"""Goes back to its package while it runs, and copes without an optional module."""

try:
    import not_installed_anywhere
except ImportError:
    not_installed_anywhere = None


class Lazy:
    def __call__(self, x):
        import torch_package_importer

        from . import postponed

        return postponed.Line()(x) * torch_package_importer.load_pickle("extras", "scale.pkl")
