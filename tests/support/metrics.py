"""Reads what `qctl metrics` prints or serves."""

import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def series(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def samples(text):
    """Each value, by its metric's name and its labels in the order of their names."""
    return {
        (
            each.name,
            *(v for k, v in sorted(each.labels.items()) if k != "queue_namespace"),
        ): each.value
        for each in series(text)
    }


def scrape(address):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics") as reply:
        return samples(reply.read().decode())
