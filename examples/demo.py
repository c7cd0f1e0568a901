"""The demo's job in Python: streams a file through the device, breaks a stream midway, recovers, and checks it all."""

import argparse
import hashlib
import sys
from collections import deque
from pathlib import Path

import weir

CHUNK, IN_FLIGHT, PATIENCE = 1 << 20, 8, 60.0


class Chunk:
    """It keeps its input until it is known to be good, so that it can be done again."""

    def __init__(self, device: weir.Device, data: bytes) -> None:
        self.input, self.output = data, bytearray(len(data))
        self.uploaded, self.copied = device.allocate(len(data)), device.allocate(len(data))
        self.done = device.create_event()

    def start(self, upload: weir.Stream, copy: weir.Stream, download: weir.Stream) -> None:
        self.uploaded.copy_from(self.input, stream=upload)
        copy.wait_stream(upload)
        self.copied.copy_from(self.uploaded, stream=copy)
        download.wait_stream(copy)
        self.copied.copy_to(self.output, stream=download)
        self.done.record(download)


def stream_file(device: weir.Device, path: Path) -> bool:
    streams = [device.acquire(name) for name in ("upload", "copy", "download")]
    sent, received = hashlib.sha256(), hashlib.sha256()
    pending: deque[Chunk] = deque()
    until_break = path.stat().st_size // CHUNK // 2

    with path.open("rb") as file:
        while (data := file.read(CHUNK)) or pending:
            try:
                if data:
                    sent.update(data)
                    pending.append(Chunk(device, data))
                    if (until_break := until_break - 1) == -1:
                        streams[1].abort()  # a fault that every backend can have
                    pending[-1].start(*streams)
                if not data or len(pending) >= IN_FLIGHT:
                    pending[0].done.synchronize(PATIENCE)
                    received.update(pending.popleft().output)
            except weir.FaultError as error:
                print(f"fault     {error}")
                device.recover(PATIENCE, leases=True, reason="a chunk was lost")  # the leases are all ours
                print(f"redo      {len(pending)} chunks")
                for chunk in pending:
                    chunk.start(*streams)

    intact = sent.digest() == received.digest()
    print(f"checksum  file {sent.hexdigest()[:16]}, device {received.hexdigest()[:16]}: ", end="")
    print("they match" if intact else "THEY DIFFER")
    return intact


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=Path(sys.executable))
    path = parser.parse_args().file
    try:
        with weir.open("auto,sim") as runtime:
            print(f"backend   {runtime.backend}, device 0 ({runtime.device(0).name})")
            return 0 if stream_file(runtime.device(0), path) else 1
    except (OSError, weir.Error) as error:
        parser.exit(1, f"demo: {error}\n")


if __name__ == "__main__":
    sys.exit(main())
