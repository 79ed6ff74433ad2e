import warnings


class Noisy:
    def __init__(self, weight):
        self.weight = weight

    def __setstate__(self, state):
        warnings.warn("this model is out of date", stacklevel=1)
        vars(self).update(state)
