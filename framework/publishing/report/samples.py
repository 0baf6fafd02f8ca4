"""The grids of generated images that the report shows. A run writes them to its output as `samples/epoch-<n>.png`."""

import re
from base64 import b64encode

from framework.storage import Store

_FOLDER = "samples"
_NAME = re.compile(r"epoch-([0-9]+)\.png")
_MOST_GRIDS = 6
_MOST_BYTES = 16 * 2**20


def sample_grids(*outputs: Store) -> dict[int, str]:
    """A few grids in base64 by their epoch, spread from the first to the last. Of two copies the later one counts."""
    found = {
        int(named[1]): (output / _FOLDER / entry.name, entry.size)
        for output in outputs
        for entry in output.files(_FOLDER)
        if (named := _NAME.fullmatch(entry.name))
    }
    epochs = sorted(found)
    spread = {epochs[round(n * (len(epochs) - 1) / (_MOST_GRIDS - 1))] for n in range(_MOST_GRIDS) if epochs}
    grids = {}
    room = _MOST_BYTES
    for epoch in sorted(spread, reverse=True):  # the newest matter most
        file, size = found[epoch]
        if size <= room and (content := file.get()):
            grids[epoch] = b64encode(content).decode()
            room -= size
    return dict(sorted(grids.items()))
