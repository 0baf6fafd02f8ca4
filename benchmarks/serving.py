"""`task=serve` beside a hand-written server, on single rows: requests a second, and memory over 100,000 of them."""

import json
import re
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.flights import flights
from benchmarks.measure import hardware, print_table, spread
from devtools.command import Command, Running
from devtools.serving import Client

CONNECTIONS = 4
TURNS = 15
REQUESTS_A_TURN = 1000
SERVE = ("task=serve", "task.port=0", "task.model=models:/late@champion")
MINING = ("miner=threshold", "miner.threshold=0.7", "task.hard_folder=hard")
PEER = str(Path(__file__).with_name("serving_peer.py"))


class Load:
    """A client that costs little beside a server. It keeps one request under way on each of its connections."""

    def __init__(self, server: Running, bodies: Sequence[bytes], content_type: str) -> None:
        address = ("127.0.0.1", Client.of(server).port)
        head = f"POST /invocations HTTP/1.1\r\nHost: h\r\nContent-Type: {content_type}\r\nContent-Length: %d\r\n\r\n"
        self._requests: Iterator[bytes] = cycle([head.encode() % len(body) + body for body in bodies])
        self._connections = [socket.create_connection(address) for _ in range(CONNECTIONS)]

    def rate(self, count: int) -> float:
        """Send so many requests, and return how many were answered a second."""
        started = time.perf_counter()
        for connection in self._connections:
            connection.sendall(next(self._requests))
        for number, connection in enumerate(islice(cycle(self._connections), count)):
            reply = connection.recv(2**16)
            assert reply.startswith(b"HTTP/1.1 200"), reply
            while not reply.endswith(b"]}"):
                reply += connection.recv(2**16)
            if number < count - CONNECTIONS:
                connection.sendall(next(self._requests))
        return count / (time.perf_counter() - started)

    def close(self) -> None:
        for connection in self._connections:
            connection.close()


def bodies_of(rows: pd.DataFrame, content_type: str) -> list[bytes]:
    if content_type == "text/csv":
        header, *lines = rows.to_csv(index=False).splitlines()
        return [f"{header}\n{line}\n".encode() for line in lines]
    return [json.dumps({"dataframe_records": [row]}).encode() for row in json.loads(rows.to_json(orient="records"))]


def compare(command: Command, rows: pd.DataFrame, content_type: str, *settings: str) -> list[str]:
    """The two servers' rates and their ratio. They take short turns, so that the machine's drift touches both alike."""
    bodies = bodies_of(rows, content_type)
    with ExitStack() as stack:
        servers = [command.start_python(PEER, "runs/r/model"), command.start(*SERVE, *settings)]
        for server in servers:
            stack.callback(server.kill)
        answers = [Client.of(server).post(bodies[0], content_type).json["predictions"][0] for server in servers]
        assert answers[0]["probability_1"] == answers[1]["probability_1"], answers
        loads = [stack.enter_context(closing(Load(server, bodies, content_type))) for server in servers]
        _, *turns = [[load.rate(REQUESTS_A_TURN) for load in loads] for _ in range(TURNS + 1)]
    rates = (f"{median(each):.0f}" for each in zip(*turns, strict=True))
    return [*rates, spread([ours / theirs for theirs, ours in turns])]


def memory(command: Command, rows: pd.DataFrame) -> None:
    """Resident memory while it mines, with a category that is new to the model in every tenth request."""
    rows = rows.assign(dest=[f"new {n}" if n % 10 == 0 else dest for n, dest in enumerate(rows["dest"])])
    server = command.start(*SERVE, *MINING)
    sizes = []
    with closing(Load(server, bodies_of(rows, "application/json"), "application/json")) as load:
        for _ in range(5):
            load.rate(20_000)
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            sizes.append(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) // 1024)
    print_table(["Requests", *(f"{20_000 * number:,}" for number in range(1, 6))], [["Resident MB", *sizes]])


def trained(stack: ExitStack, table: pd.DataFrame) -> Command:
    """A command in a folder whose champion is trained on this table with the defaults."""
    command = stack.enter_context(closing(Command(Path(stack.enter_context(TemporaryDirectory())))))
    table.to_parquet(command.folder / "t.parquet", index=False)
    command("data.train=t.parquet", "data.label=late", "run.name=r", "publishing=registry", "model.name=late")
    return command


def main() -> None:
    print(hardware())
    with_dates = flights()
    plain = with_dates.drop(columns="time_hour")
    with ExitStack() as stack:
        usual, dated = trained(stack, plain), trained(stack, with_dates)
        rows = plain.drop(columns="late").sample(100_000, random_state=0)
        few = rows[:5000]
        results = [
            ["JSON", *compare(usual, few, "application/json")],
            ["CSV", *compare(usual, few, "text/csv")],
            ["JSON with a date", *compare(dated, with_dates.drop(columns="late").loc[few.index], "application/json")],
            ["JSON, ours mining", *compare(usual, few, "application/json", *MINING)],
        ]
        print_table(["Request", "Hand-written, a second", "Ours, a second", "Ours ÷ hand-written"], results)
        memory(usual, rows)


if __name__ == "__main__":
    main()
