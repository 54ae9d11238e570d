"""Makes the process group that `shrink_group` puts around the survivors' backend.

Torch's own step is written for NCCL. It registers any CPU backend as Gloo, to which DDP then casts
it; it keeps the old global ranks; and it connects to a store that may have died with rank 0.
"""

import functools
import ipaddress
import socket
from typing import Any

import torch
from torch._C._distributed_c10d import PrefixStore, ProcessGroup, Store, TCPStore
from torch.distributed import distributed_c10d

_ADDRESS_BYTES = 128


def install(backend_class: type) -> None:
    """Torch offers no hook, so this wraps its step. Other backends still get that."""
    original = getattr(distributed_c10d, "_create_shrunk_process_group", None)
    if original is None or getattr(original, "__meshcomms__", False):
        return

    @functools.wraps(original)
    def create(backend: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(backend, backend_class):
            return _create_group(backend, *arguments, **options)
        return original(backend, *arguments, **options)

    create.__dict__["__meshcomms__"] = True
    vars(distributed_c10d)["_create_shrunk_process_group"] = create


def _create_group(
    backend: Any, ranks: list[int], metadata: dict[str, Any], is_default: bool
) -> ProcessGroup:
    """Torch goes on to record `ranks` and the store in `metadata`, so both are corrected here."""
    store = metadata["store"]
    if is_default and ranks[0] != 0 and isinstance(lost := _innermost(store), TCPStore):
        store = _replace_store(backend, lost)
    # Torch numbers new groups from the start again, so they must not find the old ones' keys.
    metadata["store"] = store = PrefixStore(f"shrunk to {backend.size()}", store)
    ranks[:] = backend.global_ranks()

    group = ProcessGroup(store, backend.rank(), backend.size())
    custom = ProcessGroup.BackendType.CUSTOM
    config = distributed_c10d.BackendConfig(metadata["backend_config"])
    for device, device_backend in config.get_device_backend_map().items():
        if device_backend in ("meshcomms", backend._profiler_prefix):  # or replaced Gloo
            group._register_backend(torch.device(device), custom, backend)
    group._set_default_backend(custom)
    if metadata.get("bound_device_id") is not None:
        group.bound_device_id = metadata["bound_device_id"]
    group._set_group_name(metadata["new_group_name"])
    group._set_group_desc(
        "default:shrunken" if is_default else f"{metadata['original_group_name']}:shrunk"
    )
    return group


def _innermost(store: Store) -> Store:
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store


def _own_address(toward: TCPStore) -> str:
    """This host's address on the network by which it reached that store. It sends nothing."""
    for family, kind, _, _, address in _resolve(toward.host, toward.port):
        try:
            with socket.socket(family, kind) as probe:
                probe.connect(address)
                return str(probe.getsockname()[0])
        except OSError:
            continue
    return socket.gethostname()


def _resolve(host: str, port: int) -> list[Any]:
    try:
        return sorted(socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM))  # IPv4 first
    except OSError:  # a container's name may end with it
        return []


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def _gather_texts(backend: Any, text: str) -> list[str]:
    own = torch.frombuffer(bytearray(text.encode().ljust(_ADDRESS_BYTES)), dtype=torch.uint8)
    texts = [torch.empty_like(own) for _ in range(backend.size())]
    backend.allgather([texts], [own]).wait()
    return [bytes(each.tolist()).decode().strip() for each in texts]


def _replace_store(backend: Any, lost: Any) -> TCPStore:
    """Under env:// and tcp://, rank 0 serves the store. So the new rank 0 starts another."""
    addresses = _gather_texts(backend, _own_address(lost))
    host = interface = addresses[0]
    if _is_loopback(host) and not all(map(_is_loopback, addresses)):
        # It is the old store's host, which the others know by a name that is loopback only there.
        host, interface = lost.host, ""
    if backend.rank() != 0:
        port = int(_gather_texts(backend, "")[0])
        return TCPStore(host, port, timeout=lost.timeout)
    try:
        family = socket.AF_INET6 if ":" in addresses[0] else socket.AF_INET
        listener = socket.create_server((interface, 0), family=family)
        port = listener.getsockname()[1]
        store = TCPStore(
            host,
            port,
            is_master=True,
            timeout=lost.timeout,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
    except BaseException:
        backend.abort()  # or the others would wait for the port
        raise
    _gather_texts(backend, str(port))
    return store
