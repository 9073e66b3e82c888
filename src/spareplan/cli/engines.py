"""The engine, the pause switch, the noticeboard and the policy that a site's flags and file come to."""

from __future__ import annotations

from typing import TYPE_CHECKING

from spareplan.cli.site import Site

if TYPE_CHECKING:
    from spareplan.control.controller.pause import Switch
    from spareplan.control.responding.noticeboard import Noticeboard
    from spareplan.engines.steering import Engine
    from spareplan.spec.cluster import Cluster
    from spareplan.spec.defrag import DefragPolicy


def defrag_policy(cluster: Cluster | None) -> DefragPolicy:
    from spareplan.spec.defrag import DefragPolicy

    return cluster.defrag if cluster else DefragPolicy()


def pause_of(site: Site) -> Switch:
    from spareplan.control.controller.pause import Pause

    if site.engine == "kubernetes":
        from spareplan.cli.on_kubernetes import connect
        from spareplan.engines.kubernetes.steering import SharedPause

        return SharedPause(connect(site))
    return Pause(site.journal_path)


def noticeboard_of(site: Site) -> Noticeboard:
    from spareplan.control.responding.noticeboard import NoticeFile

    if site.engine == "kubernetes":
        from spareplan.cli.on_kubernetes import connect
        from spareplan.engines.kubernetes.steering import SharedNoticeboard

        return SharedNoticeboard(connect(site))
    return NoticeFile(site.journal_path)


def engine_of(site: Site) -> Engine:
    if site.engine == "kubernetes":
        from spareplan.cli.on_kubernetes import connect
        from spareplan.engines.kubernetes.steering import KubernetesEngine

        return KubernetesEngine(connect(site))
    if site.engine == "local":
        from spareplan.engines.local.steering import LocalEngine

        return LocalEngine(site.state_dir)
    from spareplan.engines.slurm.steering import SlurmEngine

    return SlurmEngine()
