import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import FilePath

from framework.contracts import Job, Publisher, Release
from framework.core.errors import ConfigError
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

    def bind(self, job: Job) -> None:
        self._storage, self._name, self._gate = job.storage, job.model.name, job.gate

    def destination(self, release: Release) -> str:
        return SCHEME + self._registered(release).name

    def check(self, release: Release) -> None:
        registered = self._registered(release)
        if not (release.files and registered.has(release.files)):
            self._gate.check(release, has_champion=registered.history().champion is not None)

    def publish(self, release: Release) -> dict[str, Any]:
        registered, result = self._registered(release), {}

        def judge(champion: int | None) -> dict[str, Any]:
            from framework.publishing.unseen import unseen_by

            if not champion:
                return self._gate.decide(release, None)
            model = load_files(registered.files(champion))
            judged = unseen_by(model, registered.version(champion)["facts"], replace(release, new_rows=self.new_rows))
            return self._gate.decide(judged, model)

        def card(number: int) -> bytes | None:
            try:
                return make_card(
                    release, registered.name, registered.reference(number), self._template, self._license
                ).encode()
            except CardError as error:
                result["incomplete"] = str(error)
                return None

        fields: dict[str, Any] = {
            "metrics": release.metrics,
            "run": self._relative(release.run),
            "facts": release.facts,
        }
        base, _, parent = str(release.facts.get("base_version")).rpartition("/")
        fields |= {"parent": int(parent)} if base == SCHEME + registered.name else {}
        number = registered.add(release.files, card, fields | dict(self.lineage), judge)
        registered.apply_decision(number, judge)
        version = registered.describe_version(number)
        verdict = "promoted" if version["promoted"] else "rejected"
        log.info("Version %d of %s: %s. %s", number, registered.name, verdict, version["gate"]["reason"])
        is_champion = registered.history().champion == number and registered.files(number) == release.files
        shown = {name: version[name] for name in ("version", "parent", "promoted", "gate")}
        return {"reference": registered.reference(number), **shown, "is_champion": is_champion, **result}

    def _registered(self, release: Release) -> RegisteredModel:
        if not (name := self._name or release.facts.get("data")):
            raise ConfigError("The registry needs a name for this model. Add model.name=<name>.")
        return RegisteredModel(self._storage.root, name)

    def _relative(self, url: str | None) -> str | None:
        return url and url.removeprefix(f"{self._storage.root.url}/")
