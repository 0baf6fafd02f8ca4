"""A stand-in for the Hugging Face Hub: the requests that its client makes to publish and fetch a model."""

import base64
import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha1, sha256
from typing import Any, Literal
from urllib.parse import unquote
from uuid import uuid4

from devtools.loopback import Call, Reply, serving

TOKEN, USER = "hf_dummy_token_for_tests", "me"
Fault = int | Literal["lost reply"] | None
_REPO = r"(?P<repo>[^/]+/[^/]+)"


@dataclass
class Repo:
    private: bool
    commits: dict[str, dict[str, bytes]] = field(default_factory=lambda: {"0" * 40: {".gitattributes": b"\n"}})
    refs: dict[str, str] = field(default_factory=lambda: {"main": "0" * 40})
    messages: list[str] = field(default_factory=list)

    def commit(self, branch: str, files: dict[str, bytes], message: str) -> str:
        self.commits[commit := sha1(uuid4().bytes).hexdigest()] = self.commits[self.refs[branch]] | files
        self.refs[branch] = commit
        self.messages.append(message)
        return commit


@dataclass
class Hub:
    endpoint: str = ""
    rule: Callable[[Call], Fault] = lambda call: None
    """A status to answer with in place of acting, or "lost reply" to act and stay silent."""
    repos: dict[str, Repo] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    _large: dict[str, bytes] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def files(self, repo: str, revision: str = "main") -> dict[str, bytes]:
        return self.repos[repo].commits[self.repos[repo].refs[revision]]

    def answer(self, call: Call) -> Reply | None:
        self.calls.append(call)
        if isinstance(fault := self.rule(call), int):
            return Reply(fault, {"error": "planted", "errors": [{"message": "planted"}]})
        with self._lock:
            reply = self._route(call)
        return None if fault else reply

    def _route(self, call: Call) -> Reply:
        if call.path.startswith("/upload/"):
            self._large[sha256(call.body).hexdigest()] = call.body
            return Reply()
        if call.headers.get("Authorization") != f"Bearer {TOKEN}":
            return Reply(401, {"error": "Invalid credentials in Authorization header"})
        if call.path in ("/api/whoami-v2", "/api/validate-yaml"):
            return Reply(content={"name": USER})
        if call.path == "/api/repos/create":
            return self._create(call.json)
        found = (
            re.fullmatch(rf"/api/models/{_REPO}/(?P<verb>tree)/(?P<rev>[^/]+)/?(?P<file>.*)", call.path)
            or re.fullmatch(rf"/api/models/{_REPO}(/(?P<verb>\w+)/(?P<rev>.+))?", call.path)
            or re.fullmatch(rf"/{_REPO}\.git/info/lfs/objects/(?P<verb>batch)(?P<rev>)", call.path)
            or re.fullmatch(rf"/{_REPO}/(?P<verb>resolve)/(?P<rev>[^/]+)/(?P<file>.+)", call.path)
        )
        if not found or not (repo := self.repos.get(found["repo"])):
            return Reply(404, headers={"X-Error-Code": "RepoNotFound"})
        revision, verb = unquote(found["rev"] or "main"), found["verb"] or "revision"
        if verb == "branch":
            repo.refs.setdefault(revision, repo.refs["main"])
        if (commit := repo.refs.get(revision, revision)) not in repo.commits:
            return Reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = repo.commits[commit]
        match verb:
            case "commit":
                return self._commit(found["repo"], revision, [json.loads(line) for line in call.body.splitlines()])
            case "preupload":
                return Reply(content={"files": [_before_upload(file["path"], files) for file in call.json["files"]]})
            case "batch":
                upload = {"actions": {"upload": {"href": f"{self.endpoint}/upload/"}}}
                return Reply(content={"objects": [each | upload for each in call.json["objects"]]})
            case "tag":
                return Reply(
                    409 if call.json["tag"] in repo.refs else repo.refs.update({call.json["tag"]: commit}) or 200
                )
            case "tree":
                return _listing(files, unquote(found["file"]))
            case "resolve":
                if (content := files.get(unquote(found["file"]))) is None:
                    return Reply(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
                return Reply(content=content, headers={"X-Repo-Commit": commit, "ETag": sha256(content).hexdigest()})
        siblings = [{"rfilename": name} for name in files]
        return Reply(content={"id": found["repo"], "sha": commit, "private": repo.private, "siblings": siblings})

    def _create(self, asked: dict[str, Any]) -> Reply:
        name = f"{asked.get('organization') or USER}/{asked['name']}"
        status = 409 if name in self.repos else 200
        self.repos.setdefault(name, Repo(asked.get("visibility") == "private" or bool(asked.get("private"))))
        return Reply(status, {"url": f"{self.endpoint}/{name}"})

    def _commit(self, name: str, branch: str, lines: list[dict[str, Any]]) -> Reply:
        repo, header, files, deleted = self.repos[name], lines[0]["value"], {}, []
        if header.get("parentCommit", repo.refs[branch]) != repo.refs[branch]:
            return Reply(412, {"error": "A commit has happened since."})
        for line in lines[1:]:
            file = line["value"]
            if line["key"] == "deletedFile":
                deleted.append(file["path"])
                continue
            files[file["path"]] = (
                self._large[file["oid"]] if line["key"] == "lfsFile" else base64.b64decode(file["content"])
            )
        commit = repo.commit(branch, files, header["summary"])
        for path in deleted:
            del repo.commits[commit][path]
        return Reply(content={"commitUrl": f"{self.endpoint}/{name}/commit/{commit}", "commitOid": commit})


def _listing(files: dict[str, bytes], folder: str) -> Reply:
    """The files under a folder, which `from_pretrained` asks for first."""
    entries = [
        {"type": "file", "path": name, "size": len(content), "oid": sha256(content).hexdigest()}
        for name, content in files.items()
        if name.startswith(folder)
    ]
    return Reply(content=entries) if entries else Reply(404, headers={"X-Error-Code": "EntryNotFound"})


def _before_upload(path: str, files: dict[str, bytes]) -> dict[str, Any]:
    is_large = path.startswith("model.")
    reply: dict[str, Any] = {"path": path, "uploadMode": "lfs" if is_large else "regular", "shouldIgnore": False}
    if (content := files.get(path)) is not None:
        reply["oid"] = (sha256(content) if is_large else sha1(b"blob %d\0%s" % (len(content), content))).hexdigest()
    return reply


@contextmanager
def hub_server() -> Iterator[Hub]:
    hub = Hub()
    with serving(hub.answer) as hub.endpoint:
        yield hub
