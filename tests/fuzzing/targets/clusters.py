"""The cluster file, YAML, topologies and snapshots."""

import json
from collections import Counter
from pathlib import Path

from spareplan.formats.snapshots import read_snapshot
from spareplan.formats.topology import read_topology
from spareplan.formats.yaml_files import load_documents
from spareplan.report.as_json import as_json
from spareplan.spec.loading import load_cluster
from tests.fuzzing.target import Target, public, text_of

YAML_BYTES = 20_000
YAML_WORDS = [
    *(
        "&a ",
        "*a",
        "<<: ",
        "!!str ",
        "? ",
        "- ",
        ": ",
        "|\n",
        ">-\n",
        "---\n",
        "...\n",
        "%YAML 1.3\n",
        "[",
        "{",
    ),
    *(
        '"\\U99999999"',
        '"\\ud800"',
        '""',
        "~",
        "[]",
        "{}",
        "true",
        ".inf",
        ".nan",
        "2025-02-30",
        "2025-03-14",
    ),
    *("0s", "0%", "100%", "100000y", "1e-300s", "0B", "n[1-99999]", "../x", "\n  ", "#"),
]
_EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
_SLURM_WORDS = ["BlockName=", "SwitchName=", "Nodes=", "Switches=", "Level=1", "\\\n", "#", "[1-999]", "="]
_TOPOLOGY_YAML = """\
- topology: racks
  cluster_default: true
  block:
    block_sizes: [18]
    blocks:
      - {block: r1, nodes: "n[01-18]"}
      - block: r2
        nodes: [n19, n20]
- {topology: net, tree: {switches: [{switch: top, children: s1}, {switch: s1, nodes: n1}]}}
"""
_NODES_YAML = """\
apiVersion: v1
items:
- kind: Node
  metadata:
    labels:
      nvidia.com/gpu.clique: a.1
      zone: "1"
    name: n1
  status:
    phase: Running
kind: List
"""
_NODES = [
    {"kind": "Node", "metadata": {"name": f"n{n}", "labels": {"nvidia.com/gpu.clique": "a.1"}}, "spec": {}}
    for n in (1, 2)
]
_SNAPSHOT = {
    "version": 1,
    "nodes": [{"name": f"n{n}", "rack": "r1", "state": "up", "partitions": ["gpu"]} for n in (1, 2)],
    "jobs": [
        {"id": "1", "state": "running", "nodes": ["n1"], "spare_nodes": ["n2"], "spares": 1, "unsaved_s": 9},
        {"id": "2", "state": "pending", "slices": 1, "slice": 2, "priority": 5, "held": False},
    ],
}
_SMALL_CLUSTER = """\
version: 1
cluster: {racks: 2, nodes_per_rack: 18, gpus_per_node: 4}
reliability: {node_mtbf: 1y, node_repair: 2d}
parts:
  - {name: GPU, per_node: 4, annual_failure_rate: 9%, unit_cost: 35k, lead_time: 12w}
workloads: [{name: a, kind: training, nodes: 16, slice: 8}]
"""


def _topology(path):
    racks = read_topology(path).racks
    assert all(rack.name and rack.nodes for rack in racks)
    assert set(Counter(node for rack in racks for node in rack.nodes).values()) == {1}


def _yaml(path):
    for document in load_documents(text_of(path), path):
        assert document.line("a", 0) >= 1


def _snapshot(path):
    snapshot = read_snapshot(path)
    path.write_text(as_json({"version": 1, "nodes": snapshot.nodes, "jobs": snapshot.jobs}))
    assert read_snapshot(path) == snapshot


def _cluster(path):
    cluster = load_cluster(path)
    assert cluster.topology.node_count > 0


TARGETS = [
    Target(
        "topology-conf",
        _topology,
        [
            "BlockName=r1 Nodes=n[01-18] # one\n#BlockName=r2 Nodes=n19\nBlockSizes=18\n",
            public("topology/topograph-tree.conf"),
            public("slurm/26.05/scontrol-show-topology.txt"),
        ],
        _SLURM_WORDS,
    ),
    Target("topology-yaml", _topology, [_TOPOLOGY_YAML], YAML_WORDS, YAML_BYTES),
    Target("kubernetes-nodes-json", _topology, [json.dumps({"kind": "List", "items": _NODES})]),
    Target("kubernetes-nodes-yaml", _topology, [_NODES_YAML], YAML_WORDS, YAML_BYTES),
    Target(
        "yaml",
        _yaml,
        ["a: &x [1, 2.5, '3']\nb: &y {c: *x}\nd:\n  <<: *y\n  e: |\n    f\n"],
        YAML_WORDS,
        YAML_BYTES,
    ),
    Target(
        "cluster-file",
        _cluster,
        [_SMALL_CLUSTER, *((_EXAMPLES / name).read_bytes() for name in ("nvl72.yaml", "two-sites.yaml"))],
        YAML_WORDS,
        YAML_BYTES,
    ),
    Target("snapshot", _snapshot, [json.dumps(_SNAPSHOT)]),
]
