"""The JSON record that `reclaim` and `drain` print."""


def counts(reclaimed=0, quarantined=0, remaining=0, unleased=0, queue="jobs"):
    return dict(locals())
