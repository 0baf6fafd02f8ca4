from __future__ import annotations

import logging
import re
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, FilePath, PositiveFloat

from framework.contracts import Job, Publisher, Release
from framework.core.errors import ConfigError, require_extra
from framework.models.versions.registered_model import CARD
from framework.publishing import card_edits
from framework.publishing.card import CardError, make_card
from framework.publishing.hub_files import Changes, plan_changes

if TYPE_CHECKING:
    from framework.models.hub import Hub

log = logging.getLogger(__name__)


class HuggingFace(Publisher):
    """Commits the model, its schema and its card to the Hub, together."""

    def __init__(
        self,
        repo_id: str | None = None,
        organization: str | None = None,
        token: str | None = None,
        private: bool = True,
        strategy: Literal["end", "every_save"] = "end",
        every_seconds: PositiveFloat = 60,
        commit_message: Annotated[str, Field(min_length=1)] | None = None,
        branch: str | None = None,
        tag: str | None = None,
        card_template: FilePath | None = None,
        license: str | None = None,
    ) -> None:
        require_extra("publishing=huggingface", "hub", "huggingface_hub")
        self._repo_id, self._owner, self._token, self._private = repo_id, organization, token, private
        self._message, self._branch, self._tag, self._license = commit_message, branch, tag, license
        self._template: Path | None = card_template
        self.live_seconds = every_seconds if strategy == "every_save" else None

    def bind(self, job: Job) -> None:
        self._retry_seconds = job.storage.retry_seconds
        if self.live_seconds and any(publisher.decides for publisher in job.publishers.values()):
            raise ConfigError("publishing.strategy=every_save would push models past the gate. Use strategy=end.")

    def destination(self, release: Release) -> str:
        return " ".join(filter(None, [self._owner, self._name(release), self._branch, self._tag]))

    def check(self, release: Release) -> None:
        hub, name = self._hub, self._name(release)
        if not hub.token:
            raise ConfigError("The Hub needs a token. Set HF_TOKEN or publishing.token, or run: hf auth login")
        user = hub.call("log in to the Hub", hub.api.whoami)
        self._repo = name if "/" in name else f"{self._owner or user['name']}/{name}"
        hub.call(f"read hf://{self._repo}", self._refuse_if_public)

    def prepare(self, release: Release) -> None:
        api, repo = self._hub.api, self._repo

        def create() -> None:
            api.create_repo(repo, private=self._private, exist_ok=True)
            if self._branch and not self._hub.info(repo, self._branch):
                api.create_branch(repo, branch=self._branch, exist_ok=True)

        self._hub.call(f"create hf://{repo}", create)

    def publish(self, release: Release) -> dict[str, Any]:
        size = sum(map(len, release.files.values()))
        result = self._hub.call(f"commit to hf://{self._repo}", lambda: self._commit(release), size)
        if self._tag and not release.facts.get("is_interim"):
            self._hub.call(f"tag hf://{self._repo}", lambda: self._set_tag(result["commit"]))
        log.info("Published %s", result["url"])
        return result

    @cached_property
    def _hub(self) -> Hub:
        from framework.models.hub import Hub

        return Hub(self._token, self._retry_seconds)

    def _name(self, release: Release) -> str:
        return self._repo_id or re.sub(r"(?a)[^\w.]+|\.{2,}", "-", release.name).strip("-.")[:96] or "model"

    def _refuse_if_public(self) -> None:
        if self._private and (info := self._hub.info(self._repo)) and not info.private:
            raise ConfigError(
                f"hf://{self._repo} is public, and publishing.private is true. "
                "Set publishing.private=false, or choose another publishing.repo_id."
            )

    def _commit(self, release: Release) -> dict[str, Any]:
        """After a lost reply nothing has changed, and then the client makes no commit."""
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete

        hub, repo = self._hub, self._repo
        self._refuse_if_public()
        head = hub.info(repo, self._branch)
        parent, present = (head.sha, {file.rfilename for file in head.siblings or ()}) if head else (None, set())
        existing = hub.read(repo, parent, CARD).decode(errors="replace") if CARD in present else ""
        changes = plan_changes(release.files, present, existing, partial(hub.read, repo, parent))

        def commit(files: dict[str, bytes]) -> dict[str, Any]:
            additions = [CommitOperationAdd(name, content) for name, content in files.items()]
            message = self._message or f"Publish {release.name}"
            done = hub.api.create_commit(
                repo,
                [*additions, *map(CommitOperationDelete, changes.removed)],
                commit_message=message,
                revision=self._branch,
                parent_commit=parent,
            )
            _log_changes(changes, repo, parent)
            return {"reference": f"hf://{repo}", "url": done.commit_url, "commit": done.oid}

        reference = self._reference(release)
        try:
            card = make_card(release, repo.partition("/")[2], reference, self._template, self._license, existing)
            return commit({**release.files, CARD: card.encode()})
        except CardError as error:
            fault = str(error)
        except ValueError as error:
            if "metadata" not in str(error).lower():
                raise
            fault = f"the Hub rejected its card: {' '.join(str(error).split())[:300]}"
        return commit(dict(release.files)) | {"incomplete": fault}

    def _reference(self, release: Release) -> str:
        """For the card, which cannot know its own commit. The tag stands in, unless it marks another model."""
        hub, repo, revision = self._hub, self._repo, self._branch
        if self._tag and not release.facts.get("is_interim"):
            tagged = hub.info(repo, self._tag)
            has_card = tagged and any(file.rfilename == CARD for file in tagged.siblings or ())
            its_card = hub.read(repo, tagged.sha, CARD) if tagged and has_card else b""
            if not tagged or card_edits.record_of(release.files).encode() in its_card:
                revision = self._tag
        return f"hf://{repo}@{revision}" if revision else f"hf://{repo}"

    def _set_tag(self, commit: str) -> None:
        assert self._tag
        self._hub.api.create_tag(self._repo, tag=self._tag, revision=commit, exist_ok=True)
        if (tagged := self._hub.info(self._repo, self._tag)) and tagged.sha != commit:
            log.warning("The tag %s marks an earlier commit, and stays there. Choose a new publishing.tag.", self._tag)


def _log_changes(changes: Changes, repo: str, parent: str | None) -> None:
    if changes.removed:
        log.info("Removed an earlier export's %s from hf://%s.", ", ".join(changes.removed), repo)
    if changes.overwritten:
        names = ", ".join(changes.overwritten)
        log.warning("The model replaces %s, which no known export wrote. Commit %s still has that.", names, parent)
    if changes.kept:
        log.info("hf://%s also holds %s, which is no part of this model and stays.", repo, ", ".join(changes.kept))
