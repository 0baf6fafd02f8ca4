"""The publisher behind `publishing=registry`. `models/versions` has the registry's stored form."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from pydantic import FilePath

from framework.contracts import Job, Model, Publisher, Release, Source
from framework.contracts.facts import Facts
from framework.contracts.publishing import Decision
from framework.core.errors import CannotScoreError, ConfigError
from framework.models.reference import load_files
from framework.models.versions.registered_model import SCHEME, RegisteredModel
from framework.publishing.card import CardError, make_card

log = logging.getLogger(__name__)


class RegistryPublisher(Publisher):
    """Stores the model as a numbered version, and lets the gate decide whether it becomes the champion."""

    decides = True

    def __init__(self, card_template: FilePath | None = None, license: str | None = None) -> None:
        self._template: Path | None = card_template
        self._license = license
        self.lineage: Mapping[str, Any] = {}
        """More fields for the version's record."""
        self.new_rows = 0
        """For the gate, as `Release.new_rows`."""

    def bind(self, job: Job) -> None:
        self._storage = job.storage
        self._name = job.model.name
        self._gate = job.gate

    def destination(self, release: Release) -> str:
        return SCHEME + self._registered(release).name

    def check(self, release: Release) -> None:
        registered = self._registered(release)
        # A model that has its version meets no gate again. But conditions that it could never meet are still refused.
        is_judged = bool(release.files) and Facts.of(release.facts).can_score and registered.has(release.files)
        if not is_judged:
            self._gate.check(release, has_champion=registered.history().current is not None)

    def publish(self, release: Release) -> dict[str, Any]:
        registered = self._registered(release)
        judge = partial(self._judge, release, registered)
        incomplete = {}

        def card(number: int) -> bytes | None:
            reference = registered.reference(number)
            try:
                return make_card(release, registered.name, reference, self._template, self._license).encode()
            except CardError as error:
                incomplete["incomplete"] = str(error)
                return None

        number = registered.add(release.files, card, self._fields(release, registered), judge)
        if not registered.has_added(number):
            registered.files(number).verify()  # so that nobody takes a damaged version for this model
        registered.apply_decision(number, judge)

        version = registered.describe_version(number)
        verdict = "promoted" if version["promoted"] else "rejected"
        log.info("Version %d of %s: %s. %s", number, registered.name, verdict, Decision.of(version["gate"]).reason)
        url = (registered.folder / version["folder"]).url
        if not Facts.of(release.facts).can_score:
            log.info("Its files are in %s.", url)
        return {
            "reference": registered.reference(number),
            "url": url,
            **{name: version[name] for name in ("version", "parent", "promoted", "gate")},
            "is_champion": registered.history().current == number and version["files"] == release.files.hashes(),
            **incomplete,
        }

    def _judge(self, release: Release, registered: RegisteredModel, champion: int | None) -> dict[str, Any]:
        """The gate's decision against this version, or against none."""
        from framework.publishing.unseen import unseen_by

        if not champion:
            return self._gate.decide(release, None)
        its_facts = registered.version(champion)["facts"]
        model = None
        if Facts.of(its_facts).can_score:
            with suppress(CannotScoreError):
                model = load_files(registered.files(champion))
        if not model:
            return self._gate.decide(release, _Unscorable(champion, release))
        if not Facts.of(release.facts).can_score:
            log.warning("The champion of %s can predict here, and this model cannot.", registered.name)
        judged = unseen_by(model, its_facts, replace(release, new_rows=self.new_rows))
        return self._gate.decide(judged, model)

    def _fields(self, release: Release, registered: RegisteredModel) -> dict[str, Any]:
        """What the version's record says about where the model came from."""
        fields: dict[str, Any] = {
            "metrics": release.metrics,
            "run": self._relative(release.run),
            "facts": release.facts,
        }
        base_name, _, base_number = (Facts.of(release.facts).base_version or "").rpartition("/")
        if base_name == SCHEME + registered.name:
            fields["parent"] = int(base_number)
        return fields | dict(self.lineage)

    def _registered(self, release: Release) -> RegisteredModel:
        name = self._name or Facts.of(release.facts).data
        if not name:
            raise ConfigError("The registry needs a name for this model. Add model.name=<name>.")
        return RegisteredModel(self._storage.root, name)

    def _relative(self, url: str | None) -> str | None:
        return url and url.removeprefix(f"{self._storage.root.url}/")


class _Unscorable(Model):
    """A champion that cannot predict. A gate that needs no scores of it can still decide."""

    def __init__(self, version: int, candidate: Release) -> None:
        facts = Facts.of(candidate.facts)
        self.problem = facts.problem or "regression"
        self.label = facts.label
        self.classes = facts.classes
        self._reason = f"Version {version} cannot predict here. Replace it with task=promote."

    def read(self, source: Source) -> NoReturn:
        raise CannotScoreError(self._reason)

    def scores(self, rows: object) -> NoReturn:
        raise CannotScoreError(self._reason)
