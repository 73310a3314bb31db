"""Confining a command with bubblewrap. It starts from an empty file system, and sees only what is mounted."""

import glob
import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from attrs import field, frozen

from lanework.providers import UsageError
from lanework.runtime._support.open_files import database_files
from lanework.runtime.toolkit.options import Folder

# A host that runs as root keeps its capabilities unless they are dropped, and could then undo the mounts.
_ISOLATION = "--unshare-all --unshare-user --disable-userns --cap-drop ALL --die-with-parent --new-session"
_PRIVATE = "--proc /proc --remount-ro /proc --dev /dev --tmpfs /tmp"
_PROGRAMS = "/usr /bin /sbin /lib /lib32 /lib64 /opt /nix/store"
# The rest of /etc may hold secrets, as /var and /run hold sockets.
_SETTINGS = (
    "alternatives ca-certificates crypto-policies fonts group hosts java* ld.so.* localtime mime.types "
    "nsswitch.conf os-release passwd pki/ca-trust pki/tls/certs protocols resolv.conf services ssl/cert.pem "
    "ssl/certs ssl/openssl.cnf terminfo"
)
_VARIABLES = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TERM", "TZ")
_PROBE_SECONDS = 30


def _checked_paths(paths: Iterable[Folder]) -> tuple[Path, ...]:
    if isinstance(paths, str) or not isinstance(paths, Iterable):
        raise UsageError(f"A Sandbox takes a list of paths, not {paths!r:.200}.")
    checked = []
    for path in paths:
        if not isinstance(path, str | os.PathLike) or not os.path.exists(os.path.expanduser(path)):
            raise UsageError(f"A Sandbox takes paths that exist, not {path!r:.200}.")
        checked.append(Path(path).expanduser().resolve())
    if Path("/") in checked:
        raise UsageError("A Sandbox cannot show /, which has the host's processes and its services' sockets.")
    return tuple(checked)


@frozen(kw_only=True)
class Sandbox:
    """What a sandboxed command may reach beside its folder and the system's programs.

    Example:
        bash = bash_tool("project", sandbox=Sandbox(network=True, readable=["~/.cargo"]))

    Args:
        network: Share the host's network, with the services that listen on its loopback address.
        readable: Files and folders to show, such as a toolchain in the home folder.
        writable: Files and folders that commands may also change, such as a cache.

    Raises:
        UsageError: A path does not exist, or `network` is not a bool.

    Notes:
        Every sandbox shows `/usr`, `/bin`, `/lib`, `/opt`, `/nix/store` and the parts of `/etc` that programs
        need. A socket in a folder that is shown can be reached, so `/` is refused. Lanework's data folder is
        hidden even within a folder that is shown. Of a database in the command's folder, the files that it
        has when the command starts cannot be read, changed or moved.
    """

    network: bool = False
    readable: tuple[Path, ...] = field(default=(), converter=_checked_paths)
    writable: tuple[Path, ...] = field(default=(), converter=_checked_paths)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.network, bool):
            raise UsageError(f"network must be True or False, not {self.network!r:.80}.")


@frozen
class Bubblewrap:
    program: str
    sandbox: Sandbox

    @classmethod
    def that_works(cls, sandbox: Sandbox, bash: str, root: Path | None) -> "Bubblewrap":
        """Try it once, since bubblewrap is often installed where the kernel does not let it work."""
        if (program := shutil.which("bwrap")) is None:
            raise UsageError(
                "The sandbox needs bubblewrap, and bwrap is not on the PATH. On Linux, install the package "
                "bubblewrap, as with: apt install bubblewrap. Elsewhere, run the host in a container."
            )
        made = cls(program, sandbox)
        arguments = made.around([bash, "-c", ":"], root)
        try:
            subprocess.run(
                arguments,
                env=plain_variables(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=True,
                timeout=_PROBE_SECONDS,
            )
        except (OSError, subprocess.SubprocessError) as error:
            cause = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip() or error
            raise UsageError(
                f"The sandbox does not start: {cause!s:.300}. It needs bubblewrap 0.8 or later, and the "
                "right to make user namespaces. On Ubuntu, allow them to bwrap with an AppArmor profile. "
                "In a container, allow them in its seccomp profile, or let the container be the sandbox."
            ) from None
        return made

    @property
    def description(self) -> str:
        network = "The network is on." if self.sandbox.network else "There is no network."
        return (
            "It runs in a sandbox: only the project's folder keeps changes, /tmp is new for each call, and "
            f"the user's home folder is hidden. {network}"
        )

    def around(self, command: list[str], root: Path | None) -> list[str]:
        """Return the arguments that run `command` inside."""
        arguments = [self.program, *_ISOLATION.split(), *_PRIVATE.split()]
        if self.sandbox.network:
            arguments.append("--share-net")
        mounts = self._mounts(root)
        # A later mount covers an earlier one, so those that lie deeper come last.
        for path, kind in sorted(mounts.items()):
            if kind == "hidden":
                arguments += ["--tmpfs", str(path)]
            elif kind == "masked":
                arguments += ["--ro-bind", os.devnull, str(path)]
            else:
                arguments += ["--bind" if kind == "writable" else "--ro-bind-try", str(path), str(path)]
        for path in [Path("/"), *[path for path, kind in mounts.items() if kind == "hidden"]]:
            arguments += ["--remount-ro", str(path)]
        return [*arguments, "--chdir", str(root or "/"), "--", *command]

    def _mounts(self, root: Path | None) -> dict[Path, str]:
        from platformdirs import user_data_path

        home = Path(os.path.realpath(os.path.expanduser("~")))
        if root is not None and root in (home, Path("/")):
            raise UsageError(f"A sandbox around {root} would protect nothing. Use a project's own folder.")
        settings = [path for name in _SETTINGS.split() for path in glob.glob(f"/etc/{name}")]
        mounts = dict.fromkeys([*map(Path, _PROGRAMS.split() + settings), *self.sandbox.readable], "readable")
        mounts |= dict.fromkeys(filter(None, [root, *self.sandbox.writable]), "writable")
        # The data folder has other projects' sessions, and lies beside toolchains that are often shown.
        folders = [each for each in (home, user_data_path("lanework").resolve()) if each not in mounts]
        private = dict.fromkeys(filter(os.path.isdir, folders), "hidden")
        private |= dict.fromkeys([Path(os.path.realpath(each)) for each in database_files()], "masked")
        for path, kind in private.items():
            if _kind_at(path, mounts) in ("readable", "writable"):
                # A mount point cannot be renamed, so what is private cannot be moved away with its folder.
                above = [each for each in path.parents if _kind_at(each, mounts) == "writable"]
                mounts |= dict.fromkeys(above, "writable")
                mounts[path] = kind
        return mounts


def _kind_at(path: Path, mounts: dict[Path, str]) -> str | None:
    return next((mounts[each] for each in (path, *path.parents) if each in mounts), None)


def plain_variables() -> dict[str, str]:
    """Any other variable may be a secret, such as the URL of the database."""
    return {name: os.environ[name] for name in _VARIABLES if name in os.environ} | {"HOME": "/tmp"}
