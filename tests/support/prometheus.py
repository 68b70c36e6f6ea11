"""A real Prometheus, with the shipped rules."""

import json
import shutil
import socket
import urllib.error
import urllib.parse
import urllib.request

import pytest
import yaml

from support.processes import ROOT, eventually


def tool(name):
    return shutil.which(name) or pytest.skip(f"no {name}")


class Prometheus:
    def __init__(self, rig, daemons):
        folder = shutil.copytree(ROOT / "config/prometheus", rig.path / "prometheus")
        config = yaml.safe_load((folder / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        nodes = [
            {"targets": [each.url.split("//")[1]], "labels": {"instance": f"node{i}"}} for i, each in enumerate(daemons)
        ]
        (folder / "nodes.yml").write_text(yaml.safe_dump(nodes))
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
        rig.start(tool("prometheus"), *options, f"--web.listen-address={self.address}")
        eventually(lambda: self.is_scraping(len(daemons)), 60)

    def is_scraping(self, count):
        try:
            return len(self.query("up == 1")) == count
        except urllib.error.URLError:
            return False

    def query(self, expression):
        """The samples of an instant query, as (labels, value)."""
        url = f"http://{self.address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20) as reply:
            return [(sample["metric"], float(sample["value"][1])) for sample in json.load(reply)["data"]["result"]]
