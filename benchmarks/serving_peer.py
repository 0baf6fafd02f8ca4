"""A hand-written server for one exported model: aiohttp and `inplace_predict`, with no checks.

python serving_peer.py <model folder>
"""

import csv
import json
import math
import socket
import sys
from datetime import datetime
from pathlib import Path

import numpy as np
import xgboost
from aiohttp import web

folder = Path(sys.argv[1])
schema = json.loads((folder / "schema.json").read_text())
booster = xgboost.Booster(model_file=folder / "model.ubj")
booster.set_param("nthread", 1)  # for single rows it is quicker than the default
codes = {name: {text: code for code, text in enumerate(texts)} for name, texts in schema["categories"].items()}


def features_of(record: dict) -> list[float]:
    features = []
    for name in schema["columns"]:
        cell = record[name]
        if name in codes:
            features.append(codes[name].get(cell, math.nan))
        elif name in schema["dates"]:
            time = datetime.fromisoformat(cell)
            features += [time.timestamp(), time.month, time.day, time.weekday(), time.hour + time.minute / 60]
        else:
            features.append(math.nan if cell in (None, "") else float(cell))
    return features


async def invoke(request: web.Request) -> web.Response:
    if request.content_type == "text/csv":
        records = csv.DictReader((await request.text()).splitlines())
    else:
        records = (await request.json())["dataframe_records"]
    features = np.array([features_of(record) for record in records], np.float32)
    chances = booster.inplace_predict(features, validate_features=False).tolist()
    rows = [
        {"prediction": int(chance > 0.5), "probability_0": 1 - chance, "probability_1": chance} for chance in chances
    ]
    return web.json_response({"predictions": rows})


application = web.Application()
application.add_routes([web.post("/invocations", invoke)])
listener = socket.create_server(("127.0.0.1", 0))
print(f"at http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
web.run_app(application, sock=listener, access_log=None, print=None)
