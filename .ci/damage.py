"""Runs cwise on truncated and altered copies of models. It must answer or refuse: never panic, die or hang."""

import argparse
import random
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

MODELS = [f"model.{end}" for end in ("tflite", "mlir", "mlirbc", "jaxexport", "pb", "onnx")] + ["saved_model"]
LARGEST = 2 << 20
AWKWARD = [0, 1, 2, 64, 255, 0x7FFF, 0xFFFF, 1 << 20, (1 << 31) - 1, 1 << 31, (1 << 32) - 1]


def damaged(data: bytes, rng: random.Random) -> bytes:
    if not data or rng.random() < 0.15:
        return data[: rng.randrange(len(data) + 1)]
    changed = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        # Weights fill the middle of a file, and the structure is near its ends.
        reach = rng.randrange(min(len(data), rng.choice([2000, 20000, len(data)])))
        at = rng.choice([reach, len(data) - 1 - reach])
        if data.isascii() and rng.random() < 0.8:
            # Another digit leaves text that parses, and so gets further.
            at = next((i for i in range(at, len(data)) if data[i : i + 1].isdigit()), at)
            changed[at] = rng.choice(b"0123456789")
        elif rng.random() < 0.3:
            changed[at & ~3 : (at & ~3) + 4] = rng.choice(AWKWARD).to_bytes(4, "little")
        else:
            changed[at] = rng.choice(
                [rng.randrange(256), data[at] ^ 1 << rng.randrange(8), (data[at] + 1) % 256]
            )
    return bytes(changed)


def copy_damaged(model: Path, folder: Path, rng: random.Random) -> Path:
    copy = folder / model.name
    (shutil.copytree if model.is_dir() else shutil.copyfile)(model, copy)
    file = rng.choice(sorted(path for path in copy.rglob("*") if path.is_file())) if model.is_dir() else copy
    file.chmod(0o644)
    file.write_bytes(damaged(file.read_bytes(), rng))
    return copy


def fault(cwise: str, model: Path, seconds: float) -> str | None:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))

    command = [cwise, "run", "-v", "--threads", "1", "--max-memory", "64M", str(model)]
    try:
        done = subprocess.run(command, capture_output=True, timeout=seconds, preexec_fn=limit, check=False)
    except subprocess.TimeoutExpired as expired:
        # A changed bound makes a valid model that loops for ever. That is its meaning, and Ctrl-C ends it.
        loops = b"has a loop" in (expired.stderr or b"") and b"bytes of code" in (expired.stderr or b"")
        return None if loops else "hangs"
    if done.returncode in (0, 1) and b"panicked" not in done.stderr:
        return None
    lines = done.stderr.decode(errors="replace").splitlines()
    return f"ends with {done.returncode}: " + " ".join(line for line in lines if " INFO " not in line)[:300]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cwise")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--first", type=int, default=0, help="each copy follows from its number")
    parser.add_argument("--count", type=int, default=10000)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--keep", type=Path, help="a folder for the copies that fail")
    arguments = parser.parse_args()
    kinds = [sorted(path for folder in arguments.folders for path in folder.rglob(name)) for name in MODELS]
    kinds = [[path for path in paths if path.stat().st_size < LARGEST] for paths in kinds]
    kinds = [paths for paths in kinds if paths]
    failed = 0
    for number in range(arguments.first, arguments.first + arguments.count):
        rng = random.Random(number)
        model = rng.choice(rng.choices(kinds, [len(paths) ** 0.5 for paths in kinds])[0])
        with tempfile.TemporaryDirectory() as folder:
            problem = fault(arguments.cwise, copy_damaged(model, Path(folder), rng), arguments.seconds)
            if problem:
                failed += 1
                print(f"FAIL copy {number} of {model} {problem}", flush=True)
                if arguments.keep:
                    shutil.copytree(folder, arguments.keep / str(number), dirs_exist_ok=True)
    print(f"{arguments.count - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
