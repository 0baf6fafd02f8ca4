"""What the Hub answers to each request that reaches it."""

import base64
import json
import re
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import yaml
from pathspec import GitIgnoreSpec

from devtools.hub_server.access import ORGANIZATIONS, READ_TOKEN, TOKEN, USER, RefusalError, Token
from devtools.hub_server.large_files import LargeFiles
from devtools.hub_server.repos import Repo, goes_to_lfs, is_lfs, object_id
from devtools.loopback import Call, Reply

_REPO = r"(?P<repo>[^/]+/[^/]+)"
_REPO_PATHS = (
    rf"/api/models/{_REPO}/(?P<verb>auth-check(/write)?)",
    rf"/api/models/{_REPO}(/(?P<verb>[\w-]+)/(?P<revision>[^/]+)/?(?P<file>.*))?",
    rf"/{_REPO}\.git/info/lfs/objects/(?P<verb>batch|verify)",
    rf"/{_REPO}/(?P<verb>resolve)/(?P<revision>[^/]+)/(?P<file>.+)",
)
_WRITING = ("auth-check/write", "batch", "branch", "commit", "preupload", "tag", "verify", "xet-write-token")
_LICENSES = ("apache-2.0", "bsd-3-clause", "cc-by-4.0", "mit", "other", "unknown")  # a few of the Hub's


@dataclass
class Api:
    endpoint: str = ""
    repos: dict[str, Repo] = field(default_factory=dict)
    tokens: dict[str, Token] = field(default_factory=lambda: {TOKEN: Token("write"), READ_TOKEN: Token("read")})
    large_files: LargeFiles = field(default_factory=LargeFiles)

    def route(self, call: Call) -> Reply:
        """The answer to a request. Raises RefusalError for one that fails."""
        given = call.headers.get("authorization", "").removeprefix("Bearer ")
        token = self.tokens.get(given)
        if not token and (given or call.path in ("/api/whoami-v2", "/api/repos/create")):
            raise RefusalError(401, "Invalid credentials in Authorization header")
        match call.path:
            case "/api/whoami-v2" if token:
                auth = {"type": "access_token", "accessToken": {"displayName": "tests", "role": token.role}}
                organizations = [{"type": "org", "name": name} for name in ORGANIZATIONS]
                return Reply(content={"type": "user", "name": USER, "orgs": organizations, "auth": auth})
            case "/api/repos/create" if token:
                return self._create(call.json, token)
            case "/api/validate-yaml":
                faults = [{"message": fault} for fault in _faults_of_card(call.json["content"])]
                return Reply(400 if faults else 200, {"errors": faults, "warnings": []})
            case "/api/complete_multipart":
                self.large_files.join(call.json["oid"], call.json["parts"])
                return Reply()
        for pattern in _REPO_PATHS:
            if found := re.fullmatch(pattern, call.path):
                parts = {name: unquote(text) for name, text in found.groupdict().items() if text}
                self._check_access(parts["repo"], token, is_write=parts.get("verb") in _WRITING)
                return self._in_repo(call, **parts)
        raise RefusalError(404, "Sorry, we can't find the page you are looking for.")

    def _check_access(self, name: str, token: Token | None, is_write: bool) -> None:
        repo = self.repos.get(name)
        if not token and (is_write or not repo or repo.private):  # a stranger must not learn which repos exist
            raise RefusalError(401, "Invalid username or password.")
        if not repo:
            raise RefusalError(404, "Repository not found", "RepoNotFound")
        if token and is_write and not token.may_write(name):
            raise RefusalError(403, "Forbidden: this token may not write to the repository.")

    def _in_repo(self, call: Call, repo: str, verb: str = "revision", revision: str = "main", file: str = "") -> Reply:
        if verb == "branch":
            return self._add_ref(repo, revision, "main")
        commit = self.repos[repo].resolve(revision)
        files = self.repos[repo].commits[commit]
        match verb:
            case "auth-check" | "auth-check/write":
                return Reply(content=b"OK")
            case "revision":
                siblings = [{"rfilename": name} for name in files]
                private = self.repos[repo].private
                return Reply(content={"id": repo, "sha": commit, "private": private, "siblings": siblings})
            case "tree":
                return _listing(files, file)
            case "resolve":
                return self._download(files, file, commit)
            case "preupload":
                return _upload_modes(call.json, files)
            case "batch":
                return Reply(content={"objects": [self._lfs_object(repo, **each) for each in call.json["objects"]]})
            case "verify":
                self.large_files.uploaded(**call.json)
                return Reply()
            case "xet-write-token":
                expiry = int(time.time()) + 900
                return Reply(content={"casUrl": self.large_files.endpoint, "accessToken": "xet_dummy", "exp": expiry})
            case "commit":
                return self._commit(repo, revision, [json.loads(line) for line in call.body.splitlines()])
            case "tag":
                return self._add_ref(repo, call.json["tag"], commit)
        raise RefusalError(404, "Sorry, we can't find the page you are looking for.")

    def _create(self, asked: dict[str, Any], token: Token) -> Reply:
        owner = asked.get("organization") or USER
        name = f"{owner}/{asked['name']}"
        if not token.may_create(name):  # also if it exists
            raise RefusalError(403, f'You don\'t have the rights to create a model under the namespace "{owner}"')
        if name in self.repos:
            raise RefusalError(409, "You already created this model repo", url=f"{self.endpoint}/{name}")
        self.repos[name] = Repo(private=asked.get("visibility") == "private")
        return Reply(content={"url": f"{self.endpoint}/{name}"})

    def _add_ref(self, name: str, ref: str, revision: str) -> Reply:
        repo = self.repos[name]
        if ref in repo.refs:
            raise RefusalError(409, f"Reference already exists: {ref}")
        repo.refs[ref] = repo.resolve(revision)
        return Reply()

    def _download(self, files: dict[str, bytes], name: str, commit: str) -> Reply:
        headers = {"X-Repo-Commit": commit}
        if name not in files:
            return Reply(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        content = files[name]
        etag = f'"{object_id(name, content)}"'
        if not is_lfs(name, content):
            return Reply(content=content, headers=headers | {"ETag": etag})
        linked = {"X-Linked-ETag": etag, "X-Linked-Size": str(len(content))}
        return Reply(302, b"", headers | linked | {"Location": self.large_files.url_of(content)})

    def _lfs_object(self, repo: str, oid: str, size: int) -> dict[str, Any]:
        """What the client is to do with one file. One that is there already gets no actions."""
        if oid in self.large_files.objects:
            return {"oid": oid, "size": size}
        upload = self.large_files.upload_action(oid, size, self.endpoint)
        verify = {"href": f"{self.endpoint}/{repo}.git/info/lfs/objects/verify"}
        return {"oid": oid, "size": size, "actions": {"upload": upload, "verify": verify}}

    def _commit(self, name: str, branch: str, lines: list[dict[str, Any]]) -> Reply:
        repo = self.repos[name]
        header = lines[0]["value"]
        head = repo.refs[branch]
        if header.get("parentCommit", head) != head:
            raise RefusalError(412, "A commit has happened since. Please refresh and try again.")
        files = {}
        deleted = []
        for line in lines[1:]:
            file = line["value"]
            if line["key"] == "lfsFile":
                files[file["path"]] = self.large_files.uploaded(file["oid"], file["size"])
            elif line["key"] == "file":
                files[file["path"]] = base64.b64decode(file["content"])
            elif file["path"] in repo.commits[head]:
                deleted.append(file["path"])
            else:
                raise RefusalError(404, "A file with this name doesn't exist", "EntryNotFound")
        commit = repo.commit(branch, files, header["summary"], tuple(deleted))
        return Reply(content={"commitUrl": f"{self.endpoint}/{name}/commit/{commit}", "commitOid": commit})


def _faults_of_card(card: str) -> list[str]:
    found = re.match(r"\s*---\r?\n(.*?)\r?\n---", card, re.DOTALL)
    try:
        metadata = yaml.safe_load(found[1]) if found else None
    except yaml.YAMLError:
        return ["Invalid YAML in README.md"]
    if isinstance(metadata, dict) and metadata.get("license", "unknown") not in _LICENSES:
        return [f'"license" must be one of [{", ".join(_LICENSES)}]']
    return []


def _listing(files: dict[str, bytes], folder: str) -> Reply:
    """The files under a folder, which `from_pretrained` asks for first."""
    entries = [
        {"type": "file", "path": name, "size": len(content), "oid": object_id(name, content)}
        for name, content in files.items()
        if name.startswith(folder)
    ]
    if not entries:
        raise RefusalError(404, f"{folder} does not exist", "EntryNotFound")
    return Reply(content=entries)


def _upload_modes(asked: dict[str, Any], present: dict[str, bytes]) -> Reply:
    """How each file is to be sent, if at all. The repo's .gitignore applies unless the request brings one."""
    ignored = GitIgnoreSpec.from_lines((asked.get("gitIgnore") or present.get(".gitignore", b"").decode()).splitlines())
    modes = []
    for file in asked["files"]:
        name = file["path"]
        is_large = goes_to_lfs(name, file["size"], base64.b64decode(file["sample"]))
        mode = {"path": name, "uploadMode": "lfs" if is_large else "regular", "shouldIgnore": ignored.match_file(name)}
        if name in present:
            mode["oid"] = object_id(name, present[name])
        modes.append(mode)
    return Reply(content={"files": modes})
