"""Trains onto a local S3 server, kills the process, resumes on an empty disk and compares with an unbroken run."""

import os
import re
import subprocess
import sys
from hashlib import sha256
from tempfile import TemporaryDirectory

from devtools.s3_server import BUCKET, FALLBACK_NOTICE, s3_server

COMMAND = [
    "trainer=xgboost",
    "storage=s3",
    "trainer.rounds=600",
    "trainer.params.eta=0.02",
    "trainer.params.subsample=0.8",
    "hooks.checkpoint.every_n_steps=50",
    "hooks.progress.every_n_steps=100",
]


def train(environment: dict[str, str], kill_after_step: int | None = None) -> None:
    print(f"$ FRAMEWORK_S3_URL={environment['FRAMEWORK_S3_URL']} python -m framework {' '.join(COMMAND)}", flush=True)
    with TemporaryDirectory() as machine:
        command = [sys.executable, "-m", "framework", *COMMAND]
        with subprocess.Popen(command, cwd=machine, env=environment, stderr=subprocess.PIPE, text=True) as process:
            for line in process.stderr or ():
                print(f"  {line}", end="", flush=True)
                stored = re.search(r"stored step (\d+)", line)
                if kill_after_step and stored and int(stored[1]) >= kill_after_step:
                    process.kill()
                    print("  (killed with SIGKILL, and its disk deleted)")
                    return
    if process.returncode or kill_after_step:
        sys.exit(f"The command ended with exit code {process.returncode}, which the demo did not expect.")


def main() -> None:
    with s3_server() as server:
        print("MinIO is running on loopback." if server.is_real else FALLBACK_NOTICE)
        client, hashes = server.client(), []
        for folder, kills in (("killed", [100, None]), ("unbroken", [None])):
            for step in kills:
                print()
                train({**os.environ, **server.environment(), "FRAMEWORK_S3_URL": f"s3://{BUCKET}/{folder}"}, step)
            keys = [item["Key"] for item in client.list_objects_v2(Bucket=BUCKET, Prefix=folder)["Contents"]]
            [model] = [key for key in keys if key.endswith("model/model.ubj")]
            hashes.append(sha256(client.get_object(Bucket=BUCKET, Key=model)["Body"].read()).hexdigest())
    print(f"\nkilled and resumed  {hashes[0]}\nunbroken            {hashes[1]}")
    if hashes[0] != hashes[1]:
        sys.exit("The models differ.")
    print("The two models are identical, byte for byte.")


if __name__ == "__main__":
    main()
