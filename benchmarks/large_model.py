"""The time and memory to publish a model folder of 2 GB to a registry on S3, beside a bare upload with s3fs."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from benchmarks.measure import Measured, alternating, hardware, measure, print_ratios
from devtools.s3_server import BUCKET, s3_server
from framework.storage import Storage

SHARDS_MB = {"unet/model-00001-of-00002.safetensors": 1500, "unet/model-00002-of-00002.safetensors": 548}
BARE_UPLOAD = "import s3fs, sys; s3fs.S3FileSystem().put(sys.argv[1], sys.argv[2], recursive=True)"


def write_model(folder: Path) -> None:
    (folder / "unet").mkdir()
    (folder / "model_index.json").write_text("{}")
    for name, megabytes in SHARDS_MB.items():
        with (folder / name).open("wb") as file:
            for _ in range(megabytes):
                file.write(os.urandom(2**20))


def main() -> None:
    print(hardware())
    with TemporaryDirectory() as folder, s3_server() as server:
        write_model(Path(folder))

        def trial(is_ours: bool) -> Measured:
            url = f"s3://{BUCKET}/{uuid4().hex}"
            ours = ["-m", "framework", "task=publish", f"task.model={folder}", "publishing=registry", "model.name=m"]
            ours += ["storage=s3", f"storage.url={url}"]
            arguments = ours if is_ours else ["-c", BARE_UPLOAD, folder, url]
            measured = measure([sys.executable, *arguments], server.environment())
            uploaded = Storage(url, server.options).root
            entries = uploaded.files()
            if sum(entry.size for entry in entries) < sum(SHARDS_MB.values()) * 2**20:
                sys.exit(f"{url} lacks some of the model.")
            uploaded.delete(entry.name for entry in entries)
            return measured

        print_ratios(alternating({"s3fs upload": lambda: trial(False), "task=publish": lambda: trial(True)}, 3))


if __name__ == "__main__":
    main()
