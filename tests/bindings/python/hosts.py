"""Two hosts on one machine: network namespaces with names of their own, joined by a cable."""

import contextlib
import os
import subprocess

NAMES = {"node1": "192.0.2.1", "node2": "192.0.2.2"}
_ENV = os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
# As Debian does, each host gives its own name an address that no other can reach.
_KEEPER = """
printf '127.0.0.1 localhost\\n127.0.1.1 %s\\n%s\\n' "$1" "$2" >"$0/$1.hosts"
printf 'passwd: files\\ngroup: files\\nhosts: files\\n' >"$0/$1.nsswitch.conf"
for file in hosts nsswitch.conf; do mount --bind "$0/$1.$file" /etc/$file; done
hostname "$1"
ip link set lo up
echo up
read -r end
"""


class Refused(Exception):
    pass


def _keep(stack, prefix, folder, name):
    """Returns the process that keeps a host's namespaces alive until its input ends."""
    others = "\n".join(f"{address} {other}" for other, address in NAMES.items() if other != name)
    command = [*prefix, "--net", "--mount", "--uts", "sh", "-ec", _KEEPER, folder, name, others]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        init = stack.enter_context(subprocess.Popen(command, env=_ENV, text=True, **pipes))
    except OSError as error:
        raise Refused(error) from error
    if (answer := init.stdout.readline().strip()) != "up":
        raise Refused(answer)
    return init.pid


def _ip(host, commands):
    done = subprocess.run(
        [*host, "ip", "-batch", "-"], input=commands, env=_ENV, text=True, capture_output=True
    )
    if done.returncode != 0:
        raise Refused(done.stderr.strip())


@contextlib.contextmanager
def two_hosts(folder):
    """Gives, for each host, what precedes a command that is to run there."""
    with contextlib.ExitStack() as stack:
        first = _keep(stack, ["unshare", "--map-root-user"], folder, "node1")
        as_root = ["nsenter", f"--target={first}", "--user", "--preserve-credentials"]
        second = _keep(stack, [*as_root, "unshare"], folder, "node2")
        hosts = [
            [*as_root, "nsenter", f"--target={init}", "--net", "--mount", "--uts"]
            for init in (first, second)
        ]
        _ip(hosts[0], f"link add eth0 type veth peer name eth0 netns {second}")
        for host, address in zip(hosts, NAMES.values(), strict=True):
            _ip(host, f"address add {address}/24 dev eth0\nlink set eth0 up")
        yield hosts
