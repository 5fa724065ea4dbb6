"""Installs the project into .venv/, unless it is already up to date. Arguments name extras.

This runs before anything is installed, so it uses the standard library only.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

OLDEST_PYTHON = (3, 11)
ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
UV = VENV / "bin" / "uv"
# Holds the fingerprint of the last complete installation, then the extras that it had.
STAMP = VENV / "installed.txt"
PINS = ("--constraint", "constraints.txt")
NEEDS_POSTGRES = (
    "from trace_platform.postgres.embedded import binaries as b; print(b.needs_extra())"
)


def main(*asked: str) -> None:
    extras = {"dev", *asked}
    stamp = STAMP.read_text().split() if STAMP.exists() and PYTHON.exists() else []
    if stamp[:1] == [fingerprint()] and extras <= set(stamp[1:]):
        return
    extras.update(stamp[1:])
    if not (PYTHON.exists() and UV.exists()):
        create_environment()
    install(extras)
    if subprocess.check_output([PYTHON, "-c", NEEDS_POSTGRES], text=True).strip() == "True":
        extras.add("postgres")
        install(extras)
    run(PYTHON, "-m", "compileall", "-q", "trace_platform")  # An editable install leaves it out.
    STAMP.write_text(" ".join([fingerprint(), *sorted(extras)]))


def fingerprint() -> str:
    inputs = [(ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")]
    return hashlib.sha256(b"\0".join(inputs)).hexdigest()


def create_environment() -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(
            f"Python 3.11 or later is needed, and {sys.executable} is {sys.version.split()[0]}. "
            "Name another, as in: make install PYTHON=python3.12"
        )
    run(sys.executable, "-m", "venv", VENV)
    run(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *PINS, "uv")


def install(extras: "set[str]") -> None:
    project = ("--editable", f".[{','.join(sorted(extras))}]")
    print(f"Installing {project[1]} into {VENV}", flush=True)
    try:
        # Without bytecode, Dagster's first start takes several times as long.
        run(UV, "pip", "install", "-q", "--python", PYTHON, "--compile-bytecode", *PINS, *project)
    except subprocess.CalledProcessError:
        # uv does not read pip's configuration, which may name a mirror or a certificate.
        print("uv failed; trying pip, which is slower.", flush=True)
        run(PYTHON, "-m", "pip", "install", *PINS, *project)


def run(*command: "str | Path") -> None:
    subprocess.run(command, check=True)


if __name__ == "__main__":
    os.chdir(ROOT)
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(f"The installation failed at: {' '.join(map(str, error.cmd))}")
