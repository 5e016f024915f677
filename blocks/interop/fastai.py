"""What fastai's Learner expects of loaders."""


class FastaiLoader:
    """The part of a loader that only fastai uses."""
