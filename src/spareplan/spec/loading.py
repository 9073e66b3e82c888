"""Reads a cluster file into a Cluster."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from spareplan.fleet.racks import Rack, Topology
from spareplan.spec.audit import read_audit
from spareplan.spec.cluster import Cluster
from spareplan.spec.cluster_file import load_preset
from spareplan.spec.defrag import read_defrag
from spareplan.spec.drills import read_drills
from spareplan.spec.facility import load_warnings, read_facility
from spareplan.spec.failover import read_failover
from spareplan.spec.health import read_health
from spareplan.spec.kubernetes import read_kubernetes
from spareplan.spec.on_call import Contact
from spareplan.spec.pools import read_pools, with_exchange_rate
from spareplan.spec.preset import Defaults
from spareplan.spec.reliability import RepairCrew
from spareplan.spec.run_reports import read_run_reports
from spareplan.spec.serving import read_serving
from spareplan.spec.sites import read_sites
from spareplan.spec.source import ClusterSource, read_source, source_of
from spareplan.spec.storage import read_storage
from spareplan.spec.validation import validate
from spareplan.spec.workloads import Inference, Training, on_scheduler, read_workloads


def load_cluster(path: str | PathLike[str] | Mapping[str, object]) -> Cluster:
    """The cluster that a file describes, or a mapping with the file's keys. Its fault log is not read yet."""
    return read_cluster(source_of(path) if isinstance(path, Mapping) else read_source(Path(path)))


def read_cluster(source: ClusterSource) -> Cluster:
    file = with_exchange_rate(validate(source), load_preset)
    pools = read_pools(file, load_preset, source)
    fill = Defaults(load_preset(file.preset), source.path.name)
    workloads = on_scheduler(read_workloads(file.workloads, pools, load_preset, source), file.cluster)
    gpus = sum(pool.nodes * pool.gpus_per_node.value for pool in pools)
    sites = read_sites(file, workloads, gpus, source)
    trained = [workload.name for workload in workloads if isinstance(workload, Training)]
    served = [workload.name for workload in workloads if isinstance(workload, Inference)]
    return Cluster(
        name=file.name or source.path.stem,
        path=source.path,
        topology=_joined([pool.layout.topology for pool in pools]),
        pools=pools,
        workloads=workloads,
        storage=read_storage(file.storage, sites.links_bytes_per_s if sites else None, fill, source),
        drills=read_drills(file.drills, source),
        crew=RepairCrew(file.crew.size, file.crew.hands_on) if file.crew else None,
        on_call=tuple(Contact(keys.name, keys.role, keys.contact) for keys in file.on_call),
        engine=file.cluster.engine,
        rack_label=file.cluster.rack_label,
        state_dir=source.beside(file.state_dir) if file.state_dir else None,
        kubernetes=read_kubernetes(file.kubernetes, source),
        defrag=read_defrag(file.defrag),
        facility=read_facility(file.facility, source),
        sites=sites,
        failover=read_failover(file.failover, sites, file.cluster.engine, trained, source),
        serving=read_serving(file.serving, served, sites, source),
        audit=read_audit(file.audit, [workload.name for workload in workloads], source),
        health=read_health(file.health, source),
        run_reports=read_run_reports(file.run_reports, source),
        lines=source.lines(),
        written=source.document.value,
        notes=(*(note for pool in pools for note in pool.notes), *load_warnings(file.facility.load, gpus)),
    )


def _joined(topologies: Sequence[Topology]) -> Topology:
    """One topology of all the pools' racks. A rack that holds nodes of several pools is there once."""
    if len(topologies) == 1:
        return topologies[0]
    nodes: dict[str, tuple[str, ...]] = {}
    for rack in (rack for topology in topologies for rack in topology.racks):
        nodes[rack.name] = nodes.get(rack.name, ()) + rack.nodes
    notes = dict.fromkeys(note for topology in topologies for note in topology.notes)
    return Topology(tuple(Rack(name, own) for name, own in nodes.items()), tuple(notes))
