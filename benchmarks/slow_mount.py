"""Records a second that training reads when each open of a shard waits, as on a network mount.

Usage: python benchmarks/slow_mount.py [--data=SHARDS] [--open_ms=20] [--records=16384]
It needs Linux and a C compiler.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kerastrain
from kerastrain.records.dataset import DataSet

BATCH = 32


def measure(data: DataSet, count: int) -> dict[str, float]:
    kerastrain.load_tensorflow()
    from kerastrain.pipeline import reading, tuning
    from kerastrain.pipeline.order import Order

    order = Order(num_examples=data.manifest.splits["train"].num_examples, step_size=BATCH, seed=0)

    def read(*, in_memory: bool) -> tuple[list[bytes], float]:
        spans = reading.read_spans(data, "train", order, in_memory=in_memory).take(count // BATCH)
        batches = iter(tuning.finished(spans.map(lambda span, fields: fields.filename), 1))
        started = time.perf_counter()
        return [name for batch in batches for name in batch.numpy()], time.perf_counter() - started

    names, seconds = read(in_memory=False)
    return {
        "records_per_second": round(len(names) / seconds),
        "opens_at_once": ctypes.c_int.in_dll(ctypes.CDLL(None), "most_waiting").value,
        "same_order_as_from_memory": names == read(in_memory=True)[0],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a converted data set; by default, the bundled sample")
    parser.add_argument("--open_ms", default="20")
    parser.add_argument("--records", type=int, default=16384)
    flags = parser.parse_args()
    if "OPEN_MS" in os.environ:  # This is the second process, with the delay loaded.
        return print(json.dumps(measure(DataSet.open(flags.data), flags.records)))
    with tempfile.TemporaryDirectory() as folder:
        data = flags.data or kerastrain.convert("sample", Path(folder, "data")).folder
        delay, source = f"{folder}/delay.so", Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", delay, "-ldl"], check=True)
        command = [sys.executable, __file__, f"--data={data}", f"--records={flags.records}"]
        subprocess.run(command, env=os.environ | {"LD_PRELOAD": delay, "OPEN_MS": flags.open_ms}, check=True)


if __name__ == "__main__":
    main()
