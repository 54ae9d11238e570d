"""The transport's peers: batches, notifications, messages, and waiting for them."""

import asyncio
import contextlib
import mmap
import os
import pickle
import resource
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import meshcomms
import numpy as np
import pytest
from meshcomms import AccessDeniedError, InvalidArgumentError, OutOfRangeError, PeerFailedError
from meshcomms.transport import MAX_NOTIFICATION_BYTES, RdmaMemory, RdmaRemoteBuffer, RdmaTransport
from numpy.testing import assert_array_equal as assert_equal
from support import OnlyDLPack, eventually, output_of

PAGE = 4096


@pytest.fixture
def far(path):
    with RdmaTransport() as transport:
        yield transport


@pytest.fixture
def near(path):
    with RdmaTransport() as transport:
        yield transport


@pytest.fixture
def peer(near, far):
    return near.add_peer(far.bind())


class Pool:
    def __init__(self, seed, pages=64):
        self.array = np.random.default_rng(seed).integers(1, 256, (pages, PAGE), np.uint8)
        self.before = self.array.copy()
        self.memory = RdmaMemory(self.array)
        self.view, self.remote = self.memory.to_mutable_view(), self.memory.to_remote_buffer()

    def is_unchanged(self):
        return np.array_equal(self.array, self.before)


@contextlib.contextmanager
def other_process(source):
    """It has a `transport`, a `memory` of 4 MiB, and `peer(url)`, and lives until it is killed."""
    prelude = """
        import pickle, sys
        from meshcomms.transport import *
        transport, memory = RdmaTransport(), RdmaMemory(bytearray(range(256)) * 16384)
        peer = transport.add_peer
        pickle.dump((transport.bind(), memory.to_remote_buffer()), sys.stdout.buffer)
        sys.stdout.flush()
    """
    program = "\n".join([*map(textwrap.dedent, (prelude, source)), "sys.stdin.read()"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        try:
            process.url, process.remote = pickle.load(process.stdout)
            yield process
        finally:
            process.kill()


def stop(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


@pytest.fixture
def stalled(monkeypatch):
    """A peer whose transfers stay pending until `resume`."""
    monkeypatch.setenv("MESHCOMMS_TRANSPORT", "tcp")
    with other_process("") as process, RdmaTransport() as transport:
        process.transport, process.peer = transport, transport.add_peer(process.url)
        process.resume = lambda: process.send_signal(signal.SIGCONT)
        stop(process)
        yield process
        transport.abort()


# ---- Peers ----


def test_one_transport_reaches_many_peers_and_outlives_any(near, path):
    others = [RdmaTransport() for _ in range(5)]
    peers = [near.add_peer(other.bind()) for other in others]
    assert near.peers() == {other.id: peer for other, peer in zip(others, peers, strict=True)}
    assert near.add_peer(others[0].bind()) is peers[0] and peers[0].provider() == path
    others[1].close()
    peers[2].abort()
    peers[3].close()
    eventually(lambda: near.peers().keys() == {others[0].id, others[4].id})
    errors = PeerFailedError, meshcomms.AbortedError, InvalidArgumentError
    for gone, error in zip(peers[1:4], errors, strict=True):
        for call in (lambda p: p.send(b"x", async_op=True)), (lambda p: p.recv()):
            with pytest.raises(error):
                call(gone)
    for number in (0, 2, 3, 4):
        near.add_peer(others[number].bind()).send(b"to %d" % number)
        assert others[number].recv() == (near.id, b"to %d" % number)
    near.close()
    assert not peers[0].connected()
    with pytest.raises(InvalidArgumentError, match="transport has been closed"):
        peers[0].notify(b"late")


def test_a_peer_keeps_its_transport(far):
    peer = RdmaTransport().add_peer(far.bind())
    peer.send(b"alive")
    assert far.recv().data == b"alive"


# ---- Batches ----


@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize("writes", [False, True])
def test_pages_move_in_every_layer_and_no_others_do(peer, writes, async_op):
    mine, theirs = [Pool(n) for n in range(3)], [Pool(n, 80) for n in range(3, 6)]
    random = np.random.default_rng(0)
    # With runs that are consecutive on both sides, and on only one.
    local = np.append(random.permutation(50)[:30], [50, 51, 52, 53, 54, 63])
    remote = np.append(random.permutation(70)[:30], [70, 71, 72, 75, 74, 79])
    move = peer.write_pages if writes else peer.read_pages
    views, remotes = [pool.view for pool in mine], [pool.remote for pool in theirs]
    given = local.copy()
    work = move(views, remotes, PAGE, given, remote, async_op=async_op)
    given[:] = 0
    assert isinstance(work, meshcomms.Work)
    work.wait()
    for one, other in zip(mine, theirs, strict=True):
        if writes:
            other.before[remote] = one.before[local]
        else:
            one.before[local] = other.before[remote]
        assert one.is_unchanged() and other.is_unchanged()


@pytest.mark.parametrize("seed", range(4))
def test_pieces_move_by_offsets_within_a_view_and_a_slice(peer, seed):
    mine, theirs, random = Pool(0), Pool(1), np.random.default_rng(seed)
    view, remote = mine.memory.to_mutable_view(7), theirs.remote.slice(11)
    here, there = (random.permutation(200)[:150] * 1000 for _ in range(2))
    lengths = random.choice([0, 1, 333, 1000], 150) if seed < 2 else np.int32(1000)
    writes = seed % 2 == 0
    (peer.write_batch if writes else peer.read_batch)(view, remote, here, there, lengths)
    ours, others = mine.before.reshape(-1)[7:], theirs.before.reshape(-1)[11:]
    for local, far, length in np.broadcast(here, there, lengths):
        if writes:
            others[far : far + length] = ours[local : local + length]
        else:
            ours[local : local + length] = others[far : far + length]
    assert mine.is_unchanged() and theirs.is_unchanged()


def test_page_numbers_come_in_any_array_or_sequence(peer):
    mine, theirs, wanted = Pool(0), Pool(1), [9, 6, 3]
    forms = [np.array(wanted, kind) for kind in "bBhHiIlL"]
    forms += [wanted, tuple(wanted), range(9, 0, -3), np.arange(10)[:0:-3], list(forms[0])]
    for place, form in enumerate([*forms, OnlyDLPack(np.array(wanted))]):
        peer.write_pages(mine.view, theirs.remote, PAGE, form, range(3 * place, 3 * place + 3))
        assert_equal(theirs.array[3 * place :][:3], mine.array[wanted])


@pytest.mark.parametrize("async_op", [False, True])
def test_a_piece_past_the_end_is_refused_before_any_byte_moves(peer, far, async_op):
    mine, theirs = Pool(0), Pool(1)
    # The registrations go on beyond these, so only the view's and the slice's ends can stop it.
    view, remote = mine.memory.to_mutable_view(0, 8 * PAGE), theirs.remote.slice(0, 8 * PAGE + 1)
    options = {"notify": b"never", "async_op": async_op}
    for bad in (8, 2**52, 2**63, 2**64 - 1):  # the second wraps round to offset 0
        pages = np.array([0, bad], np.uint64)
        for move in peer.write_pages, peer.read_pages:
            with pytest.raises(OutOfRangeError, match=rf"local_pages\[1\] is {bad}.*end of view"):
                move(view, remote, PAGE, pages, [0, 1], **options)
            with pytest.raises(OutOfRangeError, match=r"remote_pages\[1\].*end of remote\[1\]"):
                move([view] * 2, [theirs.remote, remote], PAGE, [0, 1], [0, 8], **options)
            with pytest.raises(OutOfRangeError, match=r"remote_pages\[1\]"):
                move(view, remote, PAGE, [0, 1], pages, **options)
    for offset, length in (8 * PAGE, 1), (8 * PAGE + 1, 0), (1, 2**64 - 1), (2**64 - 1, 2):
        offsets, lengths = np.array([[0, offset], [1, length]], np.uint64)
        for move in peer.write_batch, peer.read_batch:
            with pytest.raises(OutOfRangeError, match=r"local_offsets\[1\]"):
                move(view, remote, offsets, [0, 0], lengths, **options)
    overstated = RdmaRemoteBuffer(theirs.remote.ptr, 2**40, theirs.remote.access_key)
    with pytest.raises(OutOfRangeError):
        peer.write_pages(view, overstated, PAGE, [0, 1], [0, 64], **options).wait()
    peer.notify(b"the first")
    assert far.wait_notification().data == b"the first"
    assert mine.is_unchanged() and theirs.is_unchanged()


def test_a_malformed_batch_is_refused_by_name(peer):
    pool = Pool(0)
    for error, message, arguments in [
        (InvalidArgumentError, r"local_pages\[1\] is negative", (PAGE, np.array([0, -1]), [1, 2])),
        (InvalidArgumentError, r"remote_pages\[0\] is negative", (PAGE, [0], [-1])),
        (InvalidArgumentError, "has 2 entries, but local_pages has 1", (PAGE, [0], [1, 2])),
        (InvalidArgumentError, "float64, not integers", (PAGE, np.zeros(1), [1])),
        (InvalidArgumentError, "bool, not integers", (PAGE, np.ones(1, bool), [1])),
        (
            InvalidArgumentError,
            "not integers",
            (PAGE, np.ones(1, np.dtype("i").newbyteorder()), [1]),
        ),
        (InvalidArgumentError, "2 dimensions", (PAGE, np.zeros((1, 1), int), [1])),
        (InvalidArgumentError, "page_bytes is 0", (0, [0], [1])),
        (TypeError, "page_bytes must be an integer", (None, [0], [1])),
        (TypeError, r"local_pages\[0\] must be an integer", (PAGE, [0.0], [1])),
        (TypeError, "remote_pages must be a sequence", (PAGE, [0], None)),
    ]:
        with pytest.raises(error, match=message):
            peer.write_pages(pool.view, pool.remote, *arguments)
    with pytest.raises(InvalidArgumentError, match="lengths has 1 entries"):
        peer.write_batch(pool.view, pool.remote, [0, 1], [2, 3], [1])
    with pytest.raises(InvalidArgumentError, match="2 views, but 1 remote"):
        peer.write_pages([pool.view] * 2, [pool.remote], PAGE, [0], [1])
    with pytest.raises(TypeError, match="RdmaMemoryMutableView"):
        peer.read_pages(pool.memory.to_view(), pool.remote, PAGE, [0], [1])
    with pytest.raises(InvalidArgumentError, match="a notification holds at most"):
        peer.write_pages(pool.view, pool.remote, PAGE, [0], [1], notify=bytes(1 << 16))
    with pytest.raises(TypeError, match="notify"):
        peer.write_pages(pool.view, pool.remote, PAGE, [0], [1], notify="text")
    assert pool.is_unchanged()


# ---- Notifications and messages ----


@pytest.mark.parametrize("async_op", [False, True])
def test_a_notification_follows_its_bytes(near, peer, far, async_op):
    mine, theirs = Pool(0, 1024), Pool(1, 1024)
    pages = np.random.default_rng(0).permutation(1024)
    with ThreadPoolExecutor() as pool:
        seen = pool.submit(lambda: (far.wait_notification(), theirs.array[pages[::-1]]))
        arguments = mine.view, theirs.remote, PAGE, range(1024), pages
        peer.write_pages(*arguments, notify=b"request 7", async_op=async_op)
        assert seen.result()[0] == (near.id, b"request 7")
        assert_equal(seen.result()[1][::-1], mine.before)
    peer.read(mine.view, theirs.remote, notify=b"read", async_op=async_op)
    assert far.wait_notification().data == b"read"
    assert_equal(mine.array, theirs.array)
    peer.read_pages(mine.view, theirs.remote, PAGE, [], np.array([]), notify=b"", async_op=async_op)
    assert far.wait_notification().data == b""


@pytest.mark.parametrize("async_op", [False, True])
def test_a_failed_transfer_sends_no_notification(peer, far, async_op):
    mine, theirs = Pool(0), Pool(1)
    theirs.memory.deregister()
    with pytest.raises(AccessDeniedError, match="key"):
        peer.write(mine.view, theirs.remote, notify=b"wrong", async_op=async_op).wait()
    peer.notify(b"right")
    assert far.wait_notification().data == b"right" and theirs.is_unchanged()


def test_messages_of_every_size_arrive_in_order_and_apart_from_notifications(near, peer, far):
    random = np.random.default_rng(0)
    sizes = [0, 1, 8, 16384, 16385, 65535, 65536, 65537, 3, 3 << 20, 70000, 0, 5]
    messages = [random.bytes(size) for size in sizes]
    # These end as the two kinds do on the wire.
    for trailer in b"\x9d\xf1\x07\xc2ntf\xfe", b"\x9d\xf1\x07\xc2msg\xfe":
        messages += [trailer, trailer * 2, random.bytes(65530) + trailer]
    notes = [*messages[:5], *messages[-3:-1], random.bytes(MAX_NOTIFICATION_BYTES)]
    works = [peer.send(message, async_op=True) for message in messages]
    works += [peer.notify(note, async_op=True) for note in notes]
    assert [far.wait_notification() for _ in notes] == [(near.id, note) for note in notes]
    assert far.poll_notifications() == []
    assert [far.recv() for _ in messages] == [(near.id, message) for message in messages]
    for work in works:
        work.wait()


def test_a_blocking_send_does_not_overtake_an_asynchronous_one(peer, far):
    for number in range(20):
        peer.send(np.full(20_000, number, np.uint8), async_op=True)
        peer.send(b"after")
        assert [far.recv().data for _ in range(2)] == [bytes([number]) * 20_000, b"after"]


def test_threads_that_wait_for_different_senders_and_kinds_each_get_their_own(far):
    senders = [RdmaTransport() for _ in range(3)]

    def data(number, index):
        return bytes([number, index]) * (50_000 if index % 7 == 3 else index)

    def send(number):
        peer = senders[number].add_peer(far.bind())
        for index in range(40):
            peer.send(data(number, index))
            peer.notify(bytes([number, index]))

    with ThreadPoolExecutor(9) as pool:
        peers = [far.add_peer(sender.bind()) for sender in senders]
        takes = [take for peer in peers for take in (peer.recv, peer.wait_notification)]
        taken = pool.map(lambda take: [take().data for _ in range(40)], takes)
        list(pool.map(send, range(3)))
        for number in range(3):
            assert next(taken) == [data(number, index) for index in range(40)]
            assert next(taken) == [bytes([number, index]) for index in range(40)]


def test_a_wait_that_times_out_loses_nothing(peer, far):
    for wait in far.recv, far.wait_notification, peer.recv:
        for timeout in 0, 0.01:
            with pytest.raises(meshcomms.TimeoutError, match="arrived within the timeout"):
                wait(timeout)
    peer.notify(b"one")
    peer.notify(b"two")
    peer.send(b"kept")
    assert far.recv().data == b"kept"
    assert [data for _, data in far.poll_notifications()] == [b"one", b"two"]


def test_a_receives_default_timeout_is_the_transports(monkeypatch):
    with pytest.raises(meshcomms.TimeoutError):
        RdmaTransport(timeout=0.01).recv()
    monkeypatch.setenv("MESHCOMMS_TIMEOUT", "0.01")
    with pytest.raises(meshcomms.TimeoutError):
        RdmaTransport().wait_notification()


def test_what_a_peer_sent_outlives_it_and_then_its_end_is_raised(near):
    source = f"p = peer({near.bind()}); transport.recv(); p.notify(b'n'); p.send(b'm'); sys.exit()"
    with other_process(source) as process:
        peer = near.add_peer(process.url)
        peer.send(b"go")
        process.wait()
    eventually(lambda: not peer.connected())
    assert peer.recv().data == b"m"
    assert peer.poll_notifications() == [(peer.id, b"n")]
    for wait in peer.recv, peer.poll_notifications, lambda: asyncio.run(peer.recv_async()):
        with pytest.raises(PeerFailedError):
            eventually(lambda wait=wait: wait() and False)


def test_a_sender_that_stalls_in_a_long_message_holds_up_no_other(peer, far):
    source = f"""
        p = peer({far.bind()})
        p.send(bytes(8 << 20), async_op=True)
        p.notify(b"behind", async_op=True)
        p.write(memory.to_view(0, 0), memory.to_remote_buffer(), async_op=True).wait()
        sys.stdout.buffer.write(b"!"); sys.stdout.flush()
    """
    with other_process(source) as process:
        process.stdout.read(1)
        stop(process)
        with pytest.raises(meshcomms.TimeoutError):
            far.recv(0.05)
        peer.send(b"past it")
        assert far.recv().data == b"past it"
        process.send_signal(signal.SIGCONT)
        assert far.wait_notification().data == b"behind"
        assert far.recv(0).data == bytes(8 << 20)


def test_closing_ends_the_waits_of_other_threads(peer, near):
    with ThreadPoolExecutor() as pool:
        waits = near.recv, peer.recv, lambda: asyncio.run(near.wait_notification_async())
        results = [pool.submit(wait) for wait in waits]
        near.close()
        for result in results:
            with pytest.raises(InvalidArgumentError, match="closed"):
                result.result()


# ---- Waiting ----


def test_an_asynchronous_call_does_not_copy_on_the_callers_thread(near):
    """Copying into untouched memory takes page faults, which the kernel counts for each thread."""

    def count_faults():
        target = mmap.mmap(-1, 4 << 20, mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError):  # a kernel that has no huge pages
            target.madvise(mmap.MADV_NOHUGEPAGE)
        view = RdmaMemory(target).to_mutable_view()
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        peer.read(view, process.remote, async_op=True).wait()
        after = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        assert target[:] == bytes(range(256)) * 16384
        return after - before

    with other_process("") as process:
        peer = near.add_peer(process.url)
        pages = (4 << 20) // mmap.PAGESIZE
        count_faults()  # which starts a thread
        assert count_faults() < pages // 4


def test_a_wait_with_a_timeout_leaves_the_call_pending(stalled):
    data = bytearray(1 << 20)
    work = stalled.peer.read(RdmaMemory(data).to_mutable_view(), stalled.remote, async_op=True)
    for timeout in 0, 0.01:
        with pytest.raises(meshcomms.TimeoutError, match="still pending"):
            work.wait(timeout)
    assert not work.is_completed() and stalled.peer.connected()
    stalled.resume()
    work.wait(timeout=60)
    assert data == bytes(range(256)) * 4096


def test_a_calls_own_deadline_fails_it_and_leaves_other_peers_alone(stalled):
    pool, itself = Pool(0), stalled.transport.add_peer(stalled.transport.bind())
    work = stalled.peer.write(pool.view, stalled.remote, async_op=True, timeout=0.02)
    with pytest.raises(meshcomms.TimeoutError, match="waiting for a transfer"):
        asyncio.run(asyncio.wait_for(work, None))
    assert stalled.transport.peers() == {itself.id: itself}
    pool.memory.deregister()


def test_awaiting_leaves_the_loop_free_and_cancelling_leaves_the_call_alone(stalled):
    pool = Pool(0)

    async def main():
        work = stalled.peer.read(pool.view, stalled.remote, async_op=True)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(work, 0.01)
        waiters = [asyncio.ensure_future(work) for _ in range(2)]
        asyncio.get_running_loop().call_later(0.01, stalled.resume)
        await asyncio.gather(*waiters)
        await work

    asyncio.run(main())
    assert pool.array.tobytes() == bytes(range(256)) * 1024


def test_many_works_and_receives_are_awaited_together(peer, far):
    mine, theirs = Pool(0, 2048), Pool(1, 2048)

    async def write(number):
        pages = range(8 * number, 8 * number + 8)
        arguments = mine.view, theirs.remote, PAGE, pages, pages
        await peer.write_pages(*arguments, notify=bytes([number]), async_op=True)

    async def main():
        waits = [asyncio.create_task(far.wait_notification_async()) for _ in range(256)]
        await asyncio.gather(*map(write, range(256)))
        return sorted(data[0] for _, data in await asyncio.gather(*waits))

    assert asyncio.run(main()) == list(range(256))
    assert_equal(theirs.array, mine.array)


def test_a_cancelled_receive_loses_nothing(peer, far):
    async def main():
        with pytest.raises(meshcomms.TimeoutError):
            await far.recv_async(0.01)
        for number in range(20):
            waiting = asyncio.create_task(far.recv_async())
            await asyncio.sleep(0)
            peer.send(bytes([number]))
            waiting.cancel()
            await asyncio.wait([waiting])
            assert (await far.recv_async()).data == bytes([number])

    asyncio.run(main())


def test_a_collectives_work_is_awaited_too(path):
    first, second = meshcomms.new_local_comms(2)
    ones, twos = np.ones(5), np.full(5, 2.0)

    async def main():
        work = first.all_reduce(ones, async_op=True)
        with pytest.raises(meshcomms.TimeoutError, match="still pending"):
            work.wait(0.001)
        late = threading.Thread(target=second.all_reduce, args=(twos,))
        asyncio.get_running_loop().call_soon(late.start)
        await work
        return late

    asyncio.run(main()).join()
    assert ones.tolist() == twos.tolist() == [3] * 5


def test_awaiting_works_after_a_fork_and_an_exit_in_the_middle_is_clean(path):
    program = """
        import asyncio, os, sys, warnings, meshcomms
        from meshcomms.transport import *
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        async def echo(text):
            transport = RdmaTransport()
            peer = transport.add_peer(transport.bind())
            sent = peer.send(text * (1 << 20), async_op=True)
            _, got = await asyncio.gather(sent, peer.recv_async())
            print(got.data[:len(text)].decode(), flush=True)
            return peer, peer.send(bytes(8 << 20), async_op=True)
        peer, work = asyncio.run(echo(b"parent"))
        async def awaited():
            await work
        if os.fork() == 0:
            for call in peer.recv, work.wait, lambda: asyncio.run(awaited()):
                try:
                    call()
                except meshcomms.InvalidArgumentError as error:
                    print("fork" in str(error))
            asyncio.run(echo(b"child"))
            sys.exit()
        assert os.wait()[1] == 0
        try:
            asyncio.run(asyncio.wait_for(work, 0.001))
        except asyncio.TimeoutError:
            print("pending")
    """
    assert output_of(program) == ["True", "True", "True", "child", "parent", "pending"]
