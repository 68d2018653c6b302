"""Reads what `qctl metrics` prints or serves."""

import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def series(text):
    """Return every Prometheus sample in the text, as a list."""
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def samples(text):
    """Return each value by the tuple of its metric's name and its label values.

    The label values are sorted by label name. The label `queue_namespace` is left out.
    """
    return {
        (
            each.name,
            *(v for k, v in sorted(each.labels.items()) if k != "queue_namespace"),
        ): each.value
        for each in series(text)
    }


def scrape(address):
    """Fetch /metrics from HOST:PORT without an HTTP proxy, and parse the text with `samples`."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics") as reply:
        return samples(reply.read().decode())
