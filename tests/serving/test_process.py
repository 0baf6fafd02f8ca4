"""The server as a process: its signals, its log, and the loop that it closes."""

import json
import os
import signal
import socket
import time
from contextlib import suppress

import pandas as pd

from devtools.command import wait_for
from devtools.serving import Client

TOKEN = "t0ken-Xq81zzPw"
ALL_HARD = ("miner=threshold", "miner.threshold=1")


def is_refused(port):
    with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
        return False
    return True


def test_sigterm_finishes_a_request_in_flight_and_stores_its_hard_rows(command, registry, records, tmp_path):
    server = command.start(
        *("task=serve", f"storage.url={registry}", "task.model=models:/late@champion", "task.port=0"),
        *(*ALL_HARD, "task.hard_folder=hard", "task.hard_seconds=3600", f"task.token={TOKEN}", "task.format=json"),
    )
    client = Client.of(server, {"Authorization": f"Bearer {TOKEN}"})
    client.predict([records[0] | {"dest": "=cmd()"}])
    with socket.create_connection(("127.0.0.1", client.port)) as malformed:
        malformed.sendall(f"GET /ping HTTP/1.1\r\nAuthorization : Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in malformed.recv(100)
    body = json.dumps({"dataframe_records": records[1:3]}).encode()
    headers = f"Authorization: Bearer {TOKEN}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"

    with socket.create_connection(("127.0.0.1", client.port)) as slow:
        slow.sendall(f"POST /invocations HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\n{headers}\r\n\r\n".encode())
        assert slow.recv(100).startswith(b"HTTP/1.1 100")
        slow.sendall(body[:50])
        server.process.send_signal(signal.SIGTERM)
        wait_for(lambda: is_refused(client.port))
        time.sleep(0.5)  # long enough for a server that does not wait to be gone
        slow.sendall(body[50:])
        reply = slow.makefile("rb").read()

    done = server.finish(143)
    assert reply.startswith(b"HTTP/1.1 200") and len(json.loads(reply.partition(b"\r\n\r\n")[2])["predictions"]) == 2
    assert done.json == {"requests": 2, "rows": 3, "hard": 3}
    [file] = (tmp_path / "hard").iterdir()
    stored = pd.read_csv(file)
    assert stored["dest"].tolist() == ["'=cmd()", records[1]["dest"], records[2]["dest"]]
    assert stored["late"].isna().all()
    assert "Unseen categories" in done.err
    assert TOKEN not in done.err and "Traceback" not in done.err


def test_hard_rows_that_cannot_be_stored_wait_for_the_next_server(serve, registry, records, tmp_path):
    settings = {"storage.url": str(registry), "miner": "threshold", "miner.threshold": 1, "task.hard_folder": "to/hard"}
    client = serve("models:/late/1", **settings)
    (tmp_path / "to").write_text("a file in the folder's way")
    client.predict([records[0] | {"note": "half a character: \ud800"}])

    outcome = client.stop()

    assert outcome.exit_code == 3 and "The hard rows wait in" in str(outcome.errors[0])
    (tmp_path / "to").unlink()
    serve("models:/late/1", **settings).stop()
    [file] = (tmp_path / "to/hard").iterdir()
    assert pd.read_csv(file)["note"].tolist() == ["half a character: ?"]


def test_serve_label_inbox_cycle_and_promotion_close_into_a_loop(cli, command, flights, tmp_path):
    rows = flights.assign(key=flights.index).sample(frac=1, random_state=0)
    first, traffic = rows[:1000], rows[1000:7000]
    cycle = ("task=incremental", "model.name=late", "task.inbox=inbox", "data.label=late", "data.id=key")

    def deliver(frame, name):
        (tmp_path / "inbox").mkdir(exist_ok=True)
        frame.to_csv(tmp_path / "inbox" / name, index=False)
        os.utime(tmp_path / "inbox" / name, (0, 0))  # a file that has just changed is left alone

    deliver(first, "first.csv")
    cli(*cycle)
    server = command.start(
        *("task=serve", "task.model=models:/late@champion", "task.port=0", "task.poll_seconds=0.1"),
        *("miner=threshold", "miner.threshold=0.85", "task.hard_folder=to_label", "task.hard_seconds=0.1"),
    )
    client = Client.of(server)
    request = json.loads(traffic.drop(columns="late").to_json(orient="records"))
    before = client.post(request)
    flagged = {row["key"] for row in before.json["predictions"] if row["is_hard"]}
    assert before.version == "1" and 100 < len(flagged) < len(traffic)

    [file] = wait_for(lambda: list(tmp_path.glob("to_label/*.csv")))
    hard = pd.read_csv(file)
    assert set(hard["key"]) == flagged
    deliver(hard.assign(late=rows["late"][hard["key"]].to_numpy()), file.name)
    cli(*cycle)

    wait_for(lambda: client.ping().version == "2")
    after = client.post(request)
    assert after.version == "2" and after.json != before.json
    server.process.send_signal(signal.SIGINT)
    assert "Serving version 2" in server.finish(130).err
