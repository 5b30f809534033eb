"""Start a server, send it scans in turn, and print the seconds that they took. wide.py passes Python's arguments."""

import json
import subprocess
import sys
import time
from pathlib import Path

import requests


def main(python_arguments: list[str], scans: list[Path]) -> None:
    with subprocess.Popen([sys.executable, *python_arguments], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url, session = server.stdout.readline().strip(), requests.Session()
            session.trust_env = False
            times = []
            for scan in [scans[0], *scans]:  # The first request loads the decoders.
                files = {"files": (scan.name, scan.read_bytes())}
                session.post(f"{url}api/diagnose", files=files, timeout=60).raise_for_status()
                times.append(time.perf_counter())
            print(times[-1] - times[0])
        finally:
            server.terminate()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
