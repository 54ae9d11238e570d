import gc
import pickle
import weakref

import meshcomms
import numpy as np
import pytest
from meshcomms import AccessDeniedError, InvalidArgumentError, OutOfRangeError
from meshcomms.transport import RdmaMemory, RdmaRemoteBuffer, RdmaTransport
from numpy.testing import assert_array_equal as assert_equal
from support import eventually, output_of, pattern


@pytest.fixture
def pair(path):
    with RdmaTransport("cpu") as near, RdmaTransport("cpu") as far:
        urls = near.bind(), far.bind()
        assert not near.connected()
        assert near.connect(urls[1]) == far.connect(urls[0]) == 0
        assert near.connected() and near.provider() == path
        yield near, far


@pytest.fixture
def near(pair):
    return pair[0]


def test_no_card_is_needed():
    assert RdmaTransport.supported()
    with pytest.raises(meshcomms.NotSupportedError):
        RdmaTransport("xpu:0")


@pytest.mark.parametrize("count", [16, 1 << 20])
def test_views_are_written_and_read_by_byte_offsets(near, count):
    source, target, back = pattern(0, count), np.zeros(count, np.float32), pattern(1, count)
    exposed = RdmaMemory(target)
    view = RdmaMemory(source).to_view(8)
    assert view.size() == 4 * count - 8 and not exposed.reused_registration()
    assert near.write(view, exposed.to_remote_buffer()) == 0
    assert_equal(target, np.append(source[2:], [0, 0]))
    assert (
        near.read(RdmaMemory(back).to_mutable_view(4, 8), exposed.to_remote_buffer().slice(4, 8))
        == 0
    )
    assert_equal(back[:4], [pattern(1, 4)[0], *source[3:5], pattern(1, 4)[3]])


def test_asynchronous_transfers_keep_their_memory(near):
    exposed = RdmaMemory(target := np.zeros(1 << 20, np.float32))
    remote = exposed.to_remote_buffer()
    work = near.write_async(RdmaMemory(pattern(0, 1 << 20)).to_view(), remote)
    gc.collect()
    work.wait()
    assert_equal(target, pattern(0, 1 << 20))
    near.read_async(RdmaMemory(back := np.zeros_like(target)).to_mutable_view(), remote)
    near.close()
    assert_equal(back, target)


def test_another_process_reaches_memory_through_a_pickle(path):
    with RdmaTransport() as transport:
        exposed = RdmaMemory(data := bytearray(b"ping"))
        program = f"""
            import pickle
            from meshcomms.transport import RdmaMemory, RdmaTransport
            remote = pickle.loads({pickle.dumps(exposed.to_remote_buffer())})
            transport = RdmaTransport()
            transport.connect({transport.bind()})
            transport.read(RdmaMemory(got := bytearray(4)).to_mutable_view(), remote)
            transport.write(RdmaMemory(b"pong").to_view(), remote)
            print(got.decode())
        """
        assert output_of(program) == ["ping"] and data == b"pong"


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_remote_buffer_pickles(protocol):
    remote = RdmaMemory(data := np.zeros(3)).to_remote_buffer()
    copy = pickle.loads(pickle.dumps(remote, protocol))
    assert copy == remote == RdmaRemoteBuffer(data.ctypes.data, 24, remote.access_key)
    assert remote.access_key not in repr(remote)


@pytest.mark.parametrize("ending", ["deregistered", "dropped"])
def test_an_ended_registration_lets_go_of_its_array_and_refuses_its_key(near, ending):
    exposed = RdmaMemory(data := np.zeros(4, np.uint8))
    remote, alive = exposed.to_remote_buffer(), weakref.ref(data)
    del data
    assert alive() is not None
    if ending == "dropped":
        del exposed
    else:
        view = exposed.to_view()
        exposed.deregister()
        with pytest.raises(InvalidArgumentError, match="deregistered"):
            near.write(view, remote)
    assert alive() is None
    with pytest.raises(AccessDeniedError):
        near.write(RdmaMemory(b"late").to_view(), remote)


def test_read_only_memory_is_only_read(near):
    exposed, local = RdmaMemory(b"kept"), RdmaMemory(data := bytearray(4))
    with pytest.raises(InvalidArgumentError, match="read-only"):
        exposed.to_mutable_view()
    with pytest.raises(AccessDeniedError):
        near.write(local.to_view(), exposed.to_remote_buffer())
    with pytest.raises(TypeError, match="RdmaMemoryMutableView"):
        near.read(local.to_view(), exposed.to_remote_buffer())
    near.read(local.to_mutable_view(), exposed.to_remote_buffer())
    assert data == b"kept"


def test_bytes_outside_a_registration_are_refused(near):
    short, long = RdmaMemory(bytearray(4)), RdmaMemory(bytearray(8))
    for call in (
        lambda: short.to_view(5),
        lambda: short.to_mutable_view(2, 3),
        lambda: short.to_remote_buffer().slice(0, 5),
        lambda: near.write(long.to_view(), short.to_remote_buffer()),
        lambda: near.write_async(long.to_view(), short.to_remote_buffer()),
    ):
        with pytest.raises(OutOfRangeError):
            call()
    with pytest.raises(InvalidArgumentError, match="offset"):
        short.to_view(-1)
    with pytest.raises(InvalidArgumentError, match="access_key"):
        RdmaRemoteBuffer(0, 4, "key")


@pytest.mark.parametrize(("length", "wanted"), [(3, b".abc...."), (7, b".abcde.."), (0, b"." * 8)])
def test_a_read_moves_as_much_as_the_shorter_side_has(near, length, wanted):
    exposed, local = RdmaMemory(b"abcde"), RdmaMemory(data := bytearray(b"." * 8))
    assert near.read(local.to_mutable_view(1, length), exposed.to_remote_buffer()) == 0
    assert data == wanted


def test_connect_gives_one_peer_at_a_time(pair):
    near, far = pair
    memory = RdmaMemory(bytearray(4))
    with RdmaTransport() as third:
        with pytest.raises(InvalidArgumentError, match="call connect first"):
            third.write(memory.to_view(), memory.to_remote_buffer())
        with pytest.raises(InvalidArgumentError):
            third.connect(b"\xff no address")
        with pytest.raises(InvalidArgumentError, match="has a peer already"):
            near.connect(third.bind())
        far.close()
        eventually(lambda: not near.connected())
        with pytest.raises(meshcomms.PeerFailedError):
            near.write(memory.to_view(), memory.to_remote_buffer())
        near.connect(third.bind())
        near.write(RdmaMemory(b"next").to_view(), memory.to_remote_buffer())
    with pytest.raises(InvalidArgumentError, match="closed"):
        far.bind()
