"""Find or install CmdStan, and compile programs in a locked cache."""

import asyncio
import getpass
import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cmdstanpy
import platformdirs
from cmdstanpy.utils.cmdstan import make_command
from filelock import FileLock

from jmstan.support.errors import EngineError
from jmstan.support.storage import cache_folder, replacing

VERSION = "2.39"
OLDEST = (2, 37)  # that cmdstanpy accepts
_MAKE_FLAGS = ("STANCFLAGS=--O1",)


def executable(source: str) -> Path:
    """The compiled program. The key covers everything that could change it."""
    folder = _build_folder()
    with FileLock(folder / "cmdstan.lock"):
        make = make_command()  # first, as on Windows it puts RTools on the PATH
        home, environment = _find_cmdstan(folder)
        identity = (source, _MAKE_FLAGS, str(home), (home / "makefile").read_text(encoding="utf-8"))
        program = folder / "programs" / hashlib.sha256(repr(identity).encode()).hexdigest()[:20] / "joint"
        finished, binary = (program.with_suffix(".done"), program.with_suffix(".exe" if os.name == "nt" else ""))
        if not finished.exists():
            print(f"jmstan: compiling the Stan program into {program.parent} (once, a few minutes)", file=sys.stderr)
            program.parent.mkdir(parents=True, exist_ok=True)
            with replacing(program.with_suffix(".stan")) as temporary:
                temporary.write_text(source, encoding="utf-8")
            command = [make, *_MAKE_FLAGS, binary.as_posix()]
            try:
                result = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
            except FileNotFoundError:
                raise EngineError(
                    f"CmdStan in {home} needs {make} and a C++ compiler on the PATH (on Windows, RTools). Install "
                    'them, or use engine="stanli".'
                ) from None
            if result.returncode:
                raise EngineError(f"CmdStan in {home} could not compile the model:\n{result.stderr[-3000:]}")
            finished.touch()
    return binary


def _build_folder() -> Path:
    folder = cache_folder()
    if re.search(r"[\s~]", str(folder)):
        # make cannot build in such a path.
        folder = Path("/var/tmp" if os.name == "posix" else platformdirs.site_cache_dir())
        folder /= f"jmstan-{hashlib.sha256(getpass.getuser().encode()).hexdigest()[:12]}"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.name == "posix" and folder.lstat().st_uid != os.getuid():
            raise EngineError(f"{folder} belongs to another user. Set JMSTAN_CACHE to a folder without spaces.")
    return folder


def _find_cmdstan(folder: Path) -> tuple[Path, dict[str, str]]:
    if (cmdstanpy.cmdstan_version() or ()) >= OLDEST:
        return Path(cmdstanpy.cmdstan_path()), dict(os.environ)
    if sys.platform == "win32":
        # There conda-forge's build finds its tools and libraries only in an activated environment.
        raise EngineError(
            f'engine="cmdstan" needs CmdStan {OLDEST[0]}.{OLDEST[1]} or later. Install it with RTools by '
            "cmdstanpy.install_cmdstan(compiler=True), and unset CMDSTAN if that names an older one. "
            'Or use engine="stanli".'
        )
    prefix = folder / f"cmdstan-{VERSION}"
    if not (finished := prefix / "installed").exists():
        print(f"jmstan: installing CmdStan {VERSION} from conda-forge (210 MB) into {prefix}", file=sys.stderr)
        # In a thread, since a notebook already runs an event loop in this one.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, _install(prefix)).result()
        finished.touch()
    tools = prefix / "bin"
    environment = {**os.environ, "PATH": f"{tools}{os.pathsep}{os.environ.get('PATH', '')}"}
    for compiler in (*tools.glob("*-g++"), *tools.glob("*-clang++")):
        environment["CXX"] = str(compiler)
    return tools / "cmdstan", environment


async def _install(prefix: Path) -> None:
    import rattler

    try:
        machine = rattler.VirtualPackage.detect()
        packages = await rattler.solve(["conda-forge"], [f"cmdstan {VERSION}.*"], virtual_packages=machine)
        await rattler.install(packages, target_prefix=prefix, show_progress=False)
    except Exception as error:  # rattler's errors share no base class
        raise EngineError(
            f'CmdStan could not be installed: {error}. Set CMDSTAN to an installation, or use engine="stanli".'
        ) from None
