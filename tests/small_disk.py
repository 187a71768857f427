"""A real disk that fills up: a small tmpfs, in a mount namespace that needs no root."""

import subprocess
from pathlib import Path


class SmallDisk:
    """Covers `folder` for the commands that run through `command`. This process sees its content under `outside`."""

    def __init__(self, folder, megabytes=128):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        script = f'mount -t tmpfs -o size={megabytes}m small "$0" && echo && exec cat'
        command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, str(folder)]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline(), "this machine allows no mount in a user namespace"
        self.outside = Path(f"/proc/{self._holder.pid}/root{folder}")

    def command(self, *command):
        inside = [f"--target={self._holder.pid}", "--user", "--mount", "--preserve-credentials", f"--wd={Path.cwd()}"]
        return ["nsenter", *inside, *command]

    def fill(self):
        filling = ["dd", "if=/dev/zero", f"of={self.outside / 'filler'}", "bs=64k", "oflag=append", "conv=notrunc"]
        assert subprocess.run(filling, capture_output=True).returncode == 1, "the disk did not fill up"

    def free(self):
        (self.outside / "filler").unlink()

    def close(self):
        self._holder.communicate()
