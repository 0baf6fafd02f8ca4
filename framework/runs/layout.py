"""The names of the files in a run's folder. A new file gets its name here, and a line in docs/storage.md.

A hook writes a file with `run.store`, which records its hash in the ledger.
"""

SETTINGS = "config.yaml"
"""The resolved settings of the latest attempt, with secrets masked."""
IDENTITY = "identity.json"
"""All that shapes the model. It is written once."""
SOURCE = "source.json"
"""For a run that `run.from` started: the settings that it took over, as they were at its first attempt."""
RESULT = "result.json"
"""The status, the step and the exported model's metrics."""
METRICS = "metrics.jsonl"
"""Each step's metrics, over all attempts."""
REPORT = "report.html"
"""The run's page."""
INSIGHTS = "insights.json"
"""The page's figures about the model, from which `task=report` draws it again."""
PUBLISHED = "published.json"
"""What each publisher did."""

MODEL = "model"
"""The folder of the exported model. `models/model_files.py` says what it holds."""
CHECKPOINTS = "checkpoints"
"""The folder of the checkpoints. `checkpoints/manifest.py` names their files."""
CACHE = "cache"
"""The folder of files that only save time. `checkpoints/cache.py` says when a trainer's are trusted."""
PLAN = f"{CACHE}/plan.json"
"""The plan of a finished run, with hashes of the settings and the files that it followed from."""
ATTEMPTS = "attempts"
"""The folder with each attempt's claim and ledger."""
DELETION_MARK = f"{ATTEMPTS}/deleting.json"
"""There while the run, or a study, is being deleted. It lies where the listing of the attempts finds it."""
HEARTBEATS = "heartbeats"
"""The folder with each attempt's latest sign of life."""
OUTPUT = "output"
"""The folder to which `run.output_dir` is synced."""
LOGS = "logs"
"""The folder inside `OUTPUT` with each attempt's log."""
REPLACED = "replaced"
"""The folder with copies of other people's files that a delivery has overwritten."""

CLAIM_SUFFIX = ".json"
LEDGER_SUFFIX = ".ledger.json"


def claim(attempt: int) -> str:
    """The file whose creation makes a process this attempt."""
    return f"{ATTEMPTS}/{attempt}{CLAIM_SUFFIX}"


def ledger(attempt: int) -> str:
    """The file in which an attempt records its result, and the hashes of what it stored."""
    return f"{ATTEMPTS}/{attempt}{LEDGER_SUFFIX}"


def heartbeat(attempt: int) -> str:
    """The file that an attempt rewrites for as long as it lives."""
    return f"{HEARTBEATS}/{attempt}.json"


def log(attempt: int) -> str:
    """An attempt's log, relative to `OUTPUT`."""
    return f"{LOGS}/attempt-{attempt}.log"


def replaced(attempt: int) -> str:
    """The folder with copies of the files that this attempt's delivery has overwritten."""
    return f"{REPLACED}/attempt-{attempt}"
