"""The follower: the loop at each site that fetches the released weights and reloads the site's servers."""

from __future__ import annotations

import os
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from spareplan.checkpoints.catalog.reading import CatalogReader
from spareplan.checkpoints.restoring.restore import restore
from spareplan.checkpoints.restoring.selection import NothingToRestoreError, Selection
from spareplan.checkpoints.stores import open_store
from spareplan.control.remediation.site_commands import SiteCommands
from spareplan.recovery.serving import releases
from spareplan.recovery.serving.probes import FrontendState, ServerProbe, probe_frontend, probe_servers
from spareplan.recovery.serving.publication import OnProgress, forward_copy
from spareplan.recovery.serving.releases import Release, StoreRelease, copy_of, run_name
from spareplan.recovery.serving.state_file import STATE_FORMAT, ServingState, locked_state, newest_known
from spareplan.spec.serving import Server, ServiceSpec
from spareplan.system import words
from spareplan.system.errors import InputError, SpareplanError, UnreachableError, quoted, suggest
from spareplan.system.files import sync_folder

CURRENT = "current"
_RETRY_S = 60.0
_POLL_S = 0.2


@dataclass(frozen=True)
class FollowResult:
    """The result of one pass of a follower."""

    service: str
    site: str
    weights: str
    folder: Path
    waiting: tuple[str, ...]
    """What each server that does not serve the version yet is waiting for."""
    failures: tuple[str, ...]
    problems: tuple[str, ...]
    """The errors of the stores that could not be read or filled. Those may hold a newer release."""

    @property
    def exit_status(self) -> int:
        return 1 if self.failures or self.waiting else 3 if self.problems else 0


class WeightsFollower:
    """Brings the servers that load from this machine's folder to the released version.

    `servers` names them, and is by default all of the site's. With `out_of_turn`, they reload without being
    drained, even if no other server is in traffic.
    """

    def __init__(
        self,
        service: ServiceSpec,
        site: str,
        *,
        servers: Sequence[str] = (),
        out_of_turn: bool = False,
        tell: Callable[[str], None] = lambda _: None,
        on_progress: OnProgress | None = None,
    ) -> None:
        self._service, self._site, self._out_of_turn = service, service.site(site), out_of_turn
        self._tell, self._on_progress = tell, on_progress
        known = {server.name: server for server in self._site.servers}
        for name in servers:
            if name not in known:
                raise InputError(f"{quoted(site)} has no server {quoted(name)}", hint=suggest(name, known))
        self._servers = [known[name] for name in dict.fromkeys(servers or known)]
        self._release = self._replicated = ""
        self._not_reloaded: set[Server] = set()
        self._reloaded_at: dict[Server, float] = {}
        self._failed: dict[Server, tuple[float, str]] = {}

    def step(self) -> FollowResult:
        """One pass. It waits for a fetch and for a reload command, but not for a turn or a server."""
        store_releases = releases.read_store_releases(self._service)
        state_file = self._site.folder / f".spareplan-{releases.service_label(self._service)}.json"
        with locked_state(state_file) as before:
            release = newest_known(before, store_releases) or self._no_release(store_releases)
            if before != ServingState(release):
                STATE_FORMAT.write(state_file, ServingState(release))
            if release.id != self._release:
                self._fetch(release, store_releases)
            states = self._reload_servers(release, store_releases)
        problems = [str(stored.error) for stored in store_releases if stored.error]
        try:
            self._replicate_to_own_store(release, store_releases)
        except SpareplanError as error:
            problems.append(str(error))
        failures = tuple(f"{server.name}: {why}" for server, (_, why) in self._failed.items())
        folder = self._site.folder / release.weights
        return FollowResult(
            self._service.name, self._site.name, release.weights, folder, states, failures, tuple(problems)
        )

    def catch_up(self) -> FollowResult:
        """Repeat `step` until every reloaded server is back or has timed out."""
        state = self.step()
        while self._reloaded_at and self._site.reload:
            time.sleep(_POLL_S)
            state = self.step()
        return state

    def _no_release(self, store_releases: Sequence[StoreRelease]) -> NoReturn:
        errors = (stored.error for stored in store_releases if stored.error)
        hint = "Start with `spareplan weights publish`."
        raise next(errors, NothingToRestoreError(f"{quoted(self._service.name)} has no release", hint=hint))

    def _fetch(self, release: Release, store_releases: Sequence[StoreRelease]) -> None:
        """Restore the version into the site's folder.

        A folder that is there already is read again, and replaced if it is damaged.
        """
        nearest_first = sorted(store_releases, key=lambda stored: stored.site is not self._site)
        stores = [stored.site.store for stored in nearest_first if not stored.error]
        wanted = Selection(run_name(self._service), release.weights, new_run=True)
        try:
            if not stores:
                raise UnreachableError("no store answers", hint="The servers keep what they have.")
            restore(
                stores,
                self._site.folder,
                wanted,
                replace=True,
                for_training=False,
                on_progress=self._on_progress,
            )
            self._tell(f"{release.weights} is verified in {self._site.folder}")
        except (UnreachableError, NothingToRestoreError):
            if self._current() != release.weights:
                raise
            self._tell(f"no store has {release.weights} just now, so the folder is kept as it was verified")
        self._release, self._reloaded_at, self._failed = release.id, {}, {}
        # A silent server that starts from the right folder needs no reload: it may be loading, or busy.
        self._not_reloaded = set() if self._current() == release.weights else set(self._servers)

    def _replicate_to_own_store(self, release: Release, store_releases: Sequence[StoreRelease]) -> None:
        """Copy the version to this site's store if it missed the publication, so that it can outlive the
        other site.
        """
        own, other = sorted(store_releases, key=lambda stored: stored.site is not self._site)
        releases.replicate_release(self._service, store_releases, release)
        if (
            own.error
            or other.error
            or self._replicated == release.id
            or self._site.servers[0] not in self._servers
        ):
            return
        store, source = open_store(own.site.store), open_store(other.site.store)
        if not copy_of(self._service, release.weights, CatalogReader(store).read()) and (
            copy := copy_of(self._service, release.weights, CatalogReader(source).read())
        ):
            forward_copy(copy, source, store)
            self._tell(f"{release.weights} is copied to {store.address}")
        self._replicated = release.id

    def _reload_servers(self, release: Release, store_releases: Sequence[StoreRelease]) -> tuple[str, ...]:
        probes = probe_servers(self._service, self._servers)
        front = None
        if any(probe.loaded != release.weights for probe in probes):
            with suppress(UnreachableError):
                front = probe_frontend(self._service)
        else:
            self._switch(release.weights)
        states = (
            (probe.server, self._reload_if_due(probe, release, front, store_releases)) for probe in probes
        )
        return tuple(f"{server.name}: {state}" for server, state in states if state)

    def _reload_if_due(
        self,
        probe: ServerProbe,
        release: Release,
        front: FrontendState | None,
        store_releases: Sequence[StoreRelease],
    ) -> str:
        """Reload the server if it needs to and may. Returns what it still waits for, if anything."""
        server, service, now = probe.server, self._service, time.monotonic()
        if probe.loaded == release.weights:
            self._not_reloaded.discard(server)
            self._reloaded_at.pop(server, None)
            self._failed.pop(server, None)
            return probe.problem
        if server in self._reloaded_at:
            if now - self._reloaded_at[server] < service.reload_timeout_s:
                return "yet to load the version"
            del self._reloaded_at[server]
            self._failed[server] = now, f"it did not load in {words.duration(service.reload_timeout_s)}"
        if server in self._failed and now - self._failed[server][0] < _RETRY_S:
            releases.mark_failed(service, store_releases, release, server.name)
            return "its reload failed"
        if not probe.answers and server not in self._not_reloaded and server not in self._failed:
            return probe.problem
        if release.outgoing:
            releases.mark_ready(service, store_releases, release, server.name)
        if blocker := self._reload_blocker(probe, release, front):
            return blocker
        if failure := self._reload(server, release.weights):
            self._failed[server] = time.monotonic(), f"the reload command failed: {failure}"
            releases.mark_failed(service, store_releases, release, server.name)
            return "its reload failed"
        self._not_reloaded.discard(server)
        self._reloaded_at[server] = time.monotonic()
        return "yet to load the version"

    def _reload_blocker(self, probe: ServerProbe, release: Release, front: FrontendState | None) -> str:
        """Why the server may not reload yet. One that may be in traffic reloads only in its turn."""
        if front and release.weights not in front.accepted:
            return "HAProxy does not accept the version yet; is `weights gate --watch` running?"
        if self._out_of_turn or not release.outgoing:
            return ""
        if front is None:
            return f"{self._service.front} does not answer, so its turn is unknown"
        name = probe.server.name
        is_out = name not in front.up and probe.loaded not in release.accepted
        return "" if is_out or front.turn == name else "it is not its turn"

    def _reload(self, server: Server, weights: str) -> str:
        self._switch(weights)
        if not self._site.reload:
            return ""
        self._tell(f"{server.name} reloads with {weights}")
        host, _, port = server.address.rpartition(":")
        values = {
            "{version}": weights,
            "{server}": server.name,
            "{host}": host.strip("[]"),
            "{port}": port,
            "{weights}": str(self._site.folder / weights),
        }
        arguments = self._site.reload
        for mark, value in values.items():
            arguments = tuple(argument.replace(mark, value) for argument in arguments)
        return SiteCommands({"reload": arguments}, self._service.reload_timeout_s).run("reload", server.name)

    def _current(self) -> str | None:
        link = self._site.folder / CURRENT
        return str(link.readlink()) if link.is_symlink() and link.is_dir() else None

    def _switch(self, weights: str) -> None:
        """Point the `current` link at a version, in one rename, so that a starting server finds the old or
        the new.
        """
        link = self._site.folder / CURRENT
        if self._current() == weights:
            return
        if os.path.lexists(link) and not link.is_symlink():
            raise InputError("this is in the way of the link to the version", path=link, hint="Move it away.")
        draft = link.with_name(f".spareplan-{secrets.token_hex(6)}.tmp")
        try:
            draft.symlink_to(weights)
            draft.replace(link)
            sync_folder(link.parent)
        except OSError as error:
            raise InputError(f"cannot be switched: {error.strerror}", path=link) from error
