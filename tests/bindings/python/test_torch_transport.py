"""The transport "meshcomms" of torch.distributed, through torch's own interface."""

import asyncio
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from test_peers import other_process, stop

api = pytest.importorskip("torch.distributed._transport")


@pytest.fixture
def pair(path):
    with api.new_transport("meshcomms", "cpu") as near, api.new_transport("meshcomms") as far:
        assert not near.connected()
        assert near.connect(far.bind()) == near.connect(far.bind()) == 0
        assert near.connected() and not far.connected()
        yield near, far


def exported(memory):
    remote = memory.to_remote_buffer()
    return type(remote).deserialize(remote.serialize())


def test_torch_finds_it_and_its_objects_follow_torchs_protocols(pair):
    near, _ = pair
    memory = near.register_memory(torch.zeros(4))
    remote = exported(memory)
    assert "meshcomms" in api.available_transports()
    assert isinstance(memory, api.Memory) and isinstance(remote, api.RemoteBuffer)
    assert isinstance(memory.to_mutable_view()[1:], api.MutableMemoryView)
    assert isinstance(memory.to_view(), api.MemoryView)
    assert not isinstance(memory.to_view(), api.MutableMemoryView)
    assert remote.peer_id == near.peer_id and pickle.loads(pickle.dumps(remote)) == remote


@pytest.mark.parametrize("count", [16, 1 << 18])
@pytest.mark.parametrize("way", ["blocking", "timeout", "work", "future", "asyncio"])
def test_slices_are_written_and_read_with_notifications(pair, way, count):
    near, far = pair

    def call(name, *arguments, **options):
        if way == "asyncio":
            return asyncio.run(getattr(near, f"{name}_async")(*arguments, **options))
        options |= {
            "async_op": way in ("work", "future"),
            "timeout": 60 if way == "timeout" else None,
        }
        result = getattr(near, name)(*arguments, **options)
        if way == "future":
            assert result.get_future().wait() == []
        elif way == "work":
            assert isinstance(result, dist.Work) and result.wait() and result.is_success()
        else:
            assert result == 0

    source, target, back = torch.arange(count) + 1, torch.zeros(count).long(), torch.zeros(3).long()
    remote = exported(far.register_memory(target))
    call("write", near.register_memory(source).to_view()[16:], remote[8:], notification=b"written")
    assert far.wait_notifications() == [api.Notification(near.peer_id, b"written")]
    assert target.tolist() == [0, *range(3, count + 1), 0]
    call("read", near.register_memory(back).to_mutable_view(8), remote[-32:], notification=b"read")
    assert back.tolist() == [0, count - 2, count - 1]
    assert asyncio.run(far.wait_notifications_async()) == [(near.peer_id, b"read")]


def test_ranks_connect_through_a_store_and_notify_each_other(path):
    store = dist.HashStore()
    transports = [api.new_transport("meshcomms") for _ in range(3)]

    def run(rank):
        with transports[rank] as transport:
            others = [other for other in range(3) if other != rank]
            for other in others:
                transport.connect_rank(other, store=store, rank=rank, tag="kv")
            for other in others:
                transport.send_notification(transports[other].peer_id, bytes([rank])).wait()
            got = []
            while len(got) < 2:
                got += transport.wait_notifications()
            assert transport.wait_notifications(timeout=0) == []
            assert asyncio.run(transport.wait_notifications_async(timeout=0.01)) == []
            assert set(got) == {(transports[other].peer_id, bytes([other])) for other in others}

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(3)))


def test_bad_input_raises_what_torch_documents(pair):
    near, far = pair
    memory, exposed = near.register_memory(torch.ones(4)), far.register_memory(torch.zeros(4))
    view, remote = memory.to_view(), exported(exposed)
    for call in (
        lambda: memory.to_view(17),
        lambda: memory.to_mutable_view(-1),
        lambda: view.slice(8, 9),
        lambda: remote.slice(0, -1),
        lambda: remote[::2],
        lambda: near.write(view, remote[1:]),
        lambda: near.read(memory.to_mutable_view(), remote[1:]),
        lambda: far.write(exposed.to_view(), exported(memory)),
        lambda: far.send_notification(near.peer_id, b"unconnected"),
        lambda: near.write(view, remote, notification=b""),
        lambda: near.send_notification(far.peer_id, bytes(near.max_notification_size() + 1)),
        lambda: near.write(view, remote, timeout=-1),
        lambda: near.register_memory(torch.zeros(2, 2).t()),
        lambda: near.register_memory(torch.zeros(2, device="meta")),
        lambda: type(remote).deserialize(remote.serialize()[:-1]),
    ):
        with pytest.raises(ValueError):
            call()
    for call in (
        lambda: view[0],
        lambda: near.read(view, remote),
        lambda: near.write(torch.ones(4), remote),
        lambda: near.register_memory(b"bytes"),
        lambda: near.unregister_memory(exposed),
    ):
        with pytest.raises(TypeError):
            call()
    assert view[9:2].size() == 0 and view[-99:99].size() == 16


def test_a_registration_lasts_until_it_is_ended_for_all_its_handles(pair):
    near, far = pair
    target, view = torch.zeros(1 << 14), near.register_memory(torch.ones(1 << 14)).to_view()
    remote = exported(far.register_memory(target))  # the handle is dropped
    near.write(view, remote)
    assert target.sum() == 1 << 14
    first, second = far.register_memory(target), far.register_memory(target.view(2, -1))
    far.unregister_memory(first)
    far.unregister_memory(first)
    with pytest.raises(RuntimeError, match="deregistered"):
        second.to_view()
    work = near.write(view, remote, async_op=True)
    with pytest.raises(RuntimeError, match="key"):
        work.get_future().wait()
    assert work.is_completed() and not work.is_success()
    assert isinstance(work.exception(), PermissionError)
    near.write(view, exported(far.register_memory(target)))


def test_closing_drains_transfers_ends_waits_and_frees_tensors(pair):
    near, far = pair
    source, target = torch.arange(1 << 18), torch.zeros(1 << 18).long()
    view, remote = near.register_memory(source).to_view(), exported(far.register_memory(target))
    work = near.write(view, remote, async_op=True)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(near.wait_notifications)
        asyncio.run(near.close_async())
        with pytest.raises(RuntimeError, match="closed"):
            waiting.result()
    assert torch.equal(target, source.share_memory_()) and work.is_success()
    with pytest.raises(RuntimeError, match="closed"):
        near.write(view, remote)


def test_a_timeout_bounds_the_wait_and_not_the_transfer(monkeypatch):
    from meshcomms.torch_transport import RemoteBuffer

    monkeypatch.setenv("MESHCOMMS_TRANSPORT", "tcp")
    transport, data = api.new_transport("meshcomms"), torch.zeros(3, 256, dtype=torch.uint8)
    memory = transport.register_memory(data)
    views = [memory.to_mutable_view(256 * row, 256) for row in range(3)]
    with other_process("print(f'{transport.id:016x}', flush=True)") as process:
        transport.connect(process.url)
        remote = RemoteBuffer(process.stdout.readline().decode().strip(), process.remote)
        stop(process)
        work = transport.read(views[0], remote, async_op=True)
        for wait in (
            lambda: work.wait(timedelta(milliseconds=5)),
            lambda: transport.read(views[1], remote, timeout=0),
            lambda: asyncio.run(transport.read_async(views[2], remote, timeout=0.005)),
        ):
            with pytest.raises(TimeoutError):
                wait()
        with pytest.raises(RuntimeError, match="still uses the memory"):
            transport.unregister_memory(memory)
        with pytest.raises(TimeoutError):
            transport.close(timeout=0.005)
        assert not work.is_completed() and not transport.connected()
        process.send_signal(signal.SIGCONT)
        transport.close()
    assert data.tolist() == [list(range(256))] * 3
