"""How ranks learn that one of them could not prepare a collective."""

from array import array

from .. import _native
from .._arguments import Timeout
from .._base_comm import BaseComm
from .._ops import ReduceOp
from ..errors import Error, InvalidArgumentError

_ALL_BITS = 2**64 - 1


class Agreement:
    """A block that ends when every rank's has. If any rank's raises, all do, and `comm` is intact.

    It also moves the wait for late ranks out of the blocking call that follows, where only Ctrl-C
    is sure to be heard. A block may set bits of `flags`, which then has those of all ranks; and
    `digest`, which becomes 0 unless all ranks have the same.

    With `own_number`, the ranks first gather those into `numbers`.
    """

    def __init__(
        self,
        comm: BaseComm | None,
        function: str,
        timeout: Timeout = None,
        own_number: int | None = None,
    ) -> None:
        self._comm = comm
        self._function = function
        self.seconds = 0.0
        self.flags = 0
        self.digest = 0
        self.numbers = array("i", [own_number or 0])
        failure = None
        try:
            self.seconds = _native.read_timeout(function, timeout)
        except Exception as error:
            failure = error
        if comm is not None and own_number is not None:
            own, self.numbers = self.numbers, self.numbers * comm.get_size()
            comm.all_gather_single(self.numbers, own, timeout=self.seconds)
        if failure is not None:
            self.__exit__(type(failure), failure, None)
            raise failure

    def __enter__(self) -> "Agreement":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        comm = self._comm
        if comm is None:
            return
        if error is not None and not isinstance(error, Exception):
            comm.abort(f"interrupted by {type(error).__name__}")
            return
        votes = array("Q", [error is not None, self.flags, self.digest, self.digest ^ _ALL_BITS])
        comm._handle.all_reduce(votes, ReduceOp.BOR, False, self.seconds)
        has_failed, self.flags = votes[:2]
        self.digest = 0 if votes[2] & votes[3] else self.digest
        if has_failed:
            self._share(comm, error)

    def _share(self, comm: BaseComm, error: BaseException | None) -> None:
        """Raises the first failure on the ranks that have none of their own."""
        status = error.status if isinstance(error, Error) else None
        own = 0 if error is None else status or InvalidArgumentError.status or 0
        text = str(error).removeprefix(f"{self._function}: ") or type(error).__name__
        reason, culprits = text.encode(errors="replace"), list[int]()
        try:
            comm._handle.agree(self._function, own, reason, self.seconds, culprits)
        except Error as first:
            if not culprits:
                raise
            if isinstance(raised := first if error is None else error, Error):
                raised.culprits = culprits
            if error is None:
                raise


def anyone(comm: BaseComm | None, flags: bytearray, timeout: Timeout = None) -> bytearray:
    """A collective: sets each flag that any rank has set, and returns them."""
    if comm is not None:
        comm._handle.all_reduce(flags, ReduceOp.BOR, False, timeout)
    return flags
