"""A strict reader of Prometheus's text format."""

import re

SAMPLE = re.compile(r"([a-zA-Z_][a-zA-Z0-9_]*)(?:\{(.*)\})? (\S+)", re.DOTALL)
LABEL = re.compile(r'([a-zA-Z_][a-zA-Z0-9_]*)="((?:[^"\\]|\\[\\"n])*)"(?:,|$)')


def unescape(text):
    return re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], text)


class Scrape:
    def __init__(self, text):
        self.text = text
        self.all = []
        for line in text.split("\n"):
            if line and not line.startswith("#"):
                name, labels, value = SAMPLE.fullmatch(line).groups()
                assert not LABEL.sub("", labels or ""), line
                self.all.append((name, {key: unescape(raw) for key, raw in LABEL.findall(labels or "")}, float(value)))
        assert len({(name, frozenset(labels.items())) for name, labels, _ in self.all}) == len(self.all)

    def samples(self, metric, **labels):
        return [(has, value) for name, has, value in self.all if name == metric and labels.items() <= has.items()]

    def total(self, metric, **labels):
        return sum(value for _, value in self.samples(metric, **labels))

    def one(self, metric, **labels):
        ((_, value),) = self.samples(metric, **labels)
        return value
