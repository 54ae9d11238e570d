/* A model of the ranks of one host: their slots, staging rings, shared buffers, sleep and abort.
 *
 * It checks that no slot or chunk is reused before it has been read, that no call succeeds with
 * data read after its owner had the buffer back, and, as the absence of deadlock, that no wake-up
 * is lost and that an abort ends every wait.
 *
 * The verifier is compiled once, and takes its job from the environment:
 *   CALLS         a letter for each: b(roadcast from rank 0), g(ather to it), a(ll-gather),
 *                 r (all-reduce), or ? for any. A capital is too long for a slot: each sender
 *                 stages or shares its input, and R is reduced in slices
 *   RANKS, SLOTS  2 by default
 *   STEPS         of a long call; 3 by default, for a ring of 2 chunks
 *   ASYNCHRONOUS  a rank whose calls the background thread may finish
 *   ABSENT        a rank that never calls
 *   ABORT         1: some thread aborts at any moment
 *   PLANT         the number of a fault below */

#define NO_PUBLISHER_FENCE 1
#define NO_SECOND_LOOK 2
#define LATE_TICKET 3
#define QUIET_BACKGROUND 4
#define NO_HANDOVER 5
#define SILENT_ABORT 6
#define EARLY_SLOT_REUSE 7
#define RELAXED_TURN 8
#define EARLY_CHUNK_REUSE 9
#define NO_RECHECK 10
#define NO_ACQUIRE_FENCE 11
#define RELAXED_REDUCED 12
#define EARLY_SECOND_LAP 13
#define UNTRADED_SLOT 14

#define MAX_RANKS 3
#define MAX_SLOTS 4
#define MAX_CALLS 10
#define CHUNKS 2

/* The segment's words that plain stores write. */
#define CTRL_WORDS (4 + 2 * (MAX_SLOTS + 1))
#define POSITION(rank) ((rank) * CTRL_WORDS)
#define STAGED(rank) (POSITION(rank) + 1)
#define REDUCED(rank) (POSITION(rank) + 2)
#define CALLERS_BUFFER(rank) (POSITION(rank) + 3)
#define PAIRED_TURN(rank) (POSITION((rank) ^ HOST.has_swapped) + 4 + MAX_SLOTS)
#define TURN(rank, call) (IS_PAIRED -> PAIRED_TURN(rank) : POSITION(rank) + 4 + (call) % slots)
#define PAYLOAD(rank, call) (TURN(rank, call) + MAX_SLOTS + 1)
#define PIECE(chunk, reader) (MAX_RANKS * (CTRL_WORDS + (chunk)) + (reader))
#define WORDS PIECE(MAX_RANKS * CHUNKS, 0)

/* And those that only read-modify-writes do. */
bool fault;
byte asleep, rung;

#define POST 0
#define COLLECT 1
#define TRANSFER 2
#define BROADCAST 0
#define GATHER 1
#define ALL_GATHER 2
#define ALL_REDUCE 3
#define ANY_SHAPE 4
mtype = { PENDING, SUCCEEDED, FAILED };

typedef Host {
    byte call, agreed, peers_position, next_chunk, next_result;
    byte chunk_use[CHUNKS], ring[MAX_RANKS * CHUNKS];

    mtype status;
    byte phase, collected, staged, read, gathered, routes[MAX_RANKS];
    bool has_swapped;
    bool shares, uses_ring, trades, did_zero_copy, done_reading, must_wake, has_wrong_data, early_fault;

    bool is_locked, has_waiter, submitted, registered, is_asleep
};

Host hosts[MAX_RANKS];
#define HOST hosts[me]

byte ranks, slots, steps, calls, asynchronous_rank, absent_rank, planted;
bool aborts;
byte shapes[MAX_CALLS + 1], is_long[MAX_CALLS + 1];

/* An assertion's name is how a test knows which claim failed. */
hidden byte slot_is_intact, chunk_is_intact, success_has_right_data;

#include "memory.pml"
#include "exchange.pml"
#include "engine.pml"
#include "settings.pml"

inline read_job() {
    c_code {
        const char *letters = "bgar?BGAR", *call = calls_among(letters, MAX_CALLS);
        now.ranks = setting("RANKS", 2, MAX_RANKS);
        now.slots = setting("SLOTS", 2, MAX_SLOTS);
        now.steps = setting("STEPS", 3, 3);
        now.asynchronous_rank = setting("ASYNCHRONOUS", 255, now.ranks - 1);
        now.absent_rank = setting("ABSENT", 255, now.ranks - 1);
        now.aborts = setting("ABORT", 0, 1);
        now.planted = setting("PLANT", 0, UNTRADED_SLOT);
        for (; *call; call++) {
            now.shapes[++now.calls] = (strchr(letters, *call) - letters) % 5;
            now.is_long[now.calls] = (strchr(letters, *call) - letters) / 5;
        }
    }
}

init {
    byte me, each;
    atomic {
        read_job();
        for (each : 1 .. calls) {
            if
            :: shapes[each] == ANY_SHAPE ->
                select (me : 0 .. 6);
                shapes[each] = (me < 3 -> me : me - 3);
                is_long[each] = me >= 3
            :: else
            fi
        }
        for (me : 0 .. ranks - 1) {
            HOST.agreed = 1;
            HOST.peers_position = PLACE(1, 0);
            memory[POSITION(me)] = PLACE(1, 0);
            for (each : 0 .. ranks * CHUNKS - 1) {
                HOST.ring[each] = each
            }
            run store_buffer(me);
            if
            :: me != absent_rank -> run caller(me)
            :: else
            fi;
            if
            :: me == asynchronous_rank -> run background(me)
            :: else
            fi
        }
        if
        :: aborts -> run aborter()
        :: else
        fi
    }
}
