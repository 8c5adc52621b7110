"""A throwaway view of this machine, in which a Debian package can be installed for real."""

import os
import shutil
import subprocess

from checkout import output
from harness import ROOT

# An empty /run also keeps the maintainer scripts from finding the machine's systemd.
MOUNT = """
mount --no-mtab -t tmpfs -o mode=755 tmpfs /run
for top in etc usr var; do
    mkdir -p /run/layers/$top/upper /run/layers/$top/work
    mount --no-mtab -t overlay overlay /$top \
        -o lowerdir=/$top,upperdir=/run/layers/$top/upper,workdir=/run/layers/$top/work
done
for hidden; do mount --no-mtab -t tmpfs tmpfs "$hidden"; done
echo ready
read -r _
"""
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C", "DEBIAN_FRONTEND": "noninteractive"}


class UnavailableError(Exception):
    pass


class Machine:
    """A mount namespace in which changes to /etc, /usr and /var go to memory, and the checkout is empty."""

    def __enter__(self):
        if os.geteuid() != 0:
            raise UnavailableError("it takes root")
        command = ["unshare", "--mount", "--propagation=private", "sh", "-ec", MOUNT, "sh", ROOT]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.holder = subprocess.Popen(command, cwd="/", env=ENVIRONMENT, text=True, **pipes)
        if self.holder.stdout.readline() != "ready\n":
            raise UnavailableError(self.holder.communicate()[1].strip())
        self.prefix = [shutil.which("nsenter"), "--mount", f"--target={self.holder.pid}"]
        return self

    def __exit__(self, *_):
        self.holder.communicate()

    def shell(self, script, *arguments):
        return output(*self.prefix, "sh", "-ec", script, "sh", *arguments, env=ENVIRONMENT).strip()

    def as_user(self, name):
        """The words that run a command in here as this user."""
        return [*self.prefix, shutil.which("setpriv"), f"--reuid={name}", f"--regid={name}", "--clear-groups"]
