"""`task=mine`."""

import json
import logging
from typing import Any, Literal

from framework.contracts import Job, Task
from framework.core import urls
from framework.core.annotations import InputUrl, OutputUrl
from framework.core.errors import ConfigError

log = logging.getLogger(__name__)


class Mine(Task):
    """Picks the hard images from a detector's results in COCO's format.

    That format leaves out the images without a box. `images` names a COCO annotations file that lists them all.
    """

    def __init__(
        self,
        input: InputUrl,
        output: OutputUrl = "hard.csv",
        images: InputUrl | None = None,
        format: Literal["table", "json"] = "table",
    ) -> None:
        urls.check_spelling(output, "task.output")
        self._input = input
        self._output = output
        self._images = images
        self.format = format

    def run(self, job: Job) -> dict[str, Any]:
        import numpy as np
        import pyarrow as pa

        from framework.data.writer import write_table

        if not job.miner:
            raise ConfigError("task=mine needs a miner. Add miner=ibt or miner=threshold.")
        boxes = _entries(job, self._input, "task.input", "annotations", {"image_id": int | str, "score": int | float})
        listed = _entries(job, self._images, "task.images", "images", {"id": int | str}) if self._images else []
        names = list(dict.fromkeys([*(image["id"] for image in listed), *(box["image_id"] for box in boxes)]))
        numbers = {name: number for number, name in enumerate(names)}
        scores = np.array([box["score"] for box in boxes], float)
        if not ((scores >= 0) & (scores <= 1)).all():
            raise ConfigError("task.input has a score outside 0 to 1. Save the scores as probabilities.")
        is_hard = job.miner.of_boxes(scores, np.array([numbers[box["image_id"]] for box in boxes], np.intp), len(names))
        ids = names if all(isinstance(name, int) for name in names) else list(map(str, names))
        output = job.storage.open(self._output)
        write_table([pa.table({"image_id": ids, "is_hard": is_hard})], output, "task.output")
        log.info("%d of %d images are hard. Wrote %s.", is_hard.sum(), len(names), output.url)
        return {"output": output.url, "images": len(names), "hard": int(is_hard.sum())}


def _entries(job: Job, url: str, key: str, section: str, fields: dict[str, Any]) -> list[dict[str, Any]]:
    """The checked entries of a COCO file's `section`, or of a file that is one list. Each must have the `fields`."""
    place = job.source(url, key).place
    if (content := place.get()) is None:
        raise ConfigError(f"{key}: no file found at {place.url}. Check the path.")
    try:
        found = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{key}: {place.url} is not JSON: {error}. Correct the file.") from error
    entries = found.get(section) if isinstance(found, dict) else found
    if not isinstance(entries, list):
        raise ConfigError(f"{key}: {place.url} holds no list of {section}. Give a file in COCO's format.")
    for number, entry in enumerate(entries, 1):
        for name, kind in fields.items():
            if not isinstance(entry, dict) or not isinstance(entry.get(name), kind):
                raise ConfigError(f"{key}: entry {number} of {place.url} has no valid '{name}'. Correct the file.")
    return entries
