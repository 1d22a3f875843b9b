"""Supervised pretraining, which is also the baseline for the self-supervised methods."""

from egoview.representations.objectives.base import Objective


class Supervised(Objective):
    """Trains on the classifier's loss alone, so the whole batch is labeled images."""

    sample = None
    # The features of two classes can legitimately lie on one line.
    may_collapse = False
