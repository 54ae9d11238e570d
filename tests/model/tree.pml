/* A model of many ranks on one host: paths/shm/{tree,lockstep,counts}.c, under the names of their
 * functions, on the memory of memory.pml. Sleep and abort are in shm.pml.
 *
 * Ranks 0 and 1 are a group on one socket. Rank 2 is on another, and with rank 3 a second group.
 * It checks that no slot, counter, release, packed area or ring is reused too early or read too
 * early, that no call succeeds with data of a rank that disagrees, and that nothing deadlocks.
 *
 * The verifier is compiled once, and takes its job from the environment:
 *   CALLS   a letter for each. Short: b(roadcast from rank 0, which reads slots directly), a (packed
 *           all-gather), v (all_gather_v) or r (all-reduce). Long: P (a broadcast through the
 *           pipeline's ring), and in lockstep B(roadcast) or R (all-reduce). ? is any
 *   RANKS   3 by default, or 4
 *   SLOTS   2 by default
 *   PIECES  of a call in lockstep; 1 by default
 *   ODD     a bit for each rank whose chain differs from the others'
 *   PLANT   the number of a fault below */

#define RELAXED_ARRIVAL 1
#define RELAXED_RELEASE 2
#define LATE_RESET 3
#define EARLY_SLOT_REUSE 4
#define ONE_PACKED_AREA 5
#define ONE_HALF 6
#define LOCKSTEP_IGNORES_PIPELINE 7
#define PIPELINE_IGNORES_LOCKSTEP 8
#define UNCHECKED_GROUP 9

#define MAX_RANKS 4
#define MAX_SLOTS 4
#define MAX_CALLS 8
#define CHUNKS 4

/* The segment's words. A chunk has one for each slice of a relayed copy and of a partial result. */
#define RANK_WORDS (1 + 2 * MAX_SLOTS + 4 * CHUNKS)
#define POSITION(rank) ((rank) * RANK_WORDS)
#define TURN(rank) (POSITION(rank) + 1 + call % slots)
#define PAYLOAD(rank) (TURN(rank) + MAX_SLOTS)
#define CHUNK(rank, chunk) (POSITION(rank) + 1 + 2 * MAX_SLOTS + 4 * (chunk))
#define ARRIVED(group) (POSITION(MAX_RANKS) + 2 * MAX_SLOTS * (group) + call % slots)
#define GROUP_CHAIN(group) (ARRIVED(group) + MAX_SLOTS)
#define RELEASE_TURN(of) (POSITION(MAX_RANKS) + 6 * MAX_SLOTS + (of) % slots)
#define RESULT (RELEASE_TURN(call) + MAX_SLOTS)
#define AREA (planted == ONE_PACKED_AREA -> 0 : packed_calls % 2)
#define PACKED(rank) (POSITION(MAX_RANKS) + 8 * MAX_SLOTS + MAX_RANKS * AREA + (rank))
#define WORDS (POSITION(MAX_RANKS) + 8 * MAX_SLOTS + 2 * MAX_RANKS)

#define BROADCAST 0
#define ALL_GATHER 1
#define ALL_GATHER_V 2
#define ALL_REDUCE 3
#define PIPELINE 4
#define LONG_BROADCAST 5
#define LONG_ALL_REDUCE 6
#define ANY_SHAPE 7
#define SHAPE shapes[call]

byte ranks, slots, pieces, calls, odd, planted;
byte shapes[MAX_CALLS + 1], pipeline_chunk;
bool disagrees;

/* An assertion's name is how a test knows which claim failed. */
hidden byte slot_is_intact, data_is_intact, ranks_agree;

#include "memory.pml"
#include "settings.pml"

/* A slot's payload is its chain and its data in one. */
#define CHAIN (call + 16 * (odd >> me & 1))

#define SOCKET (me / 2)
#define MEMBERS(socket) (socket == 0 -> 2 : ranks - 2)
#define ROOT_GROUP 2

/* These are macros, since spin cuts off an inline's long arguments. */
#define put(word, new_value, order) \
    address = word; seen = new_value; store(address, seen, order); address = 0; seen = 0

#define expect(word, wanted) \
    address = word; load(address, seen); \
    data_is_intact = seen == wanted; assert(data_is_intact); address = 0; seen = 0

#define compare_chain(word) \
    address = word; load(address, seen); \
    slot_is_intact = seen % 16 == call; assert(slot_is_intact); \
    differs = differs || seen != CHAIN; address = 0; seen = 0

/* A disagreement ends every wait, by way of the diagnosis. */
#define await(claim) \
    is_switching = true; !is_switching && (disagrees || claim); if :: claim :: else -> goto stop fi

/* ---- tree.c ---- */

#define TURN_OF(of, barrier) ((of) * 8 + (barrier))

/* Every group has two members. Sets `is_last`. As a release, it waits for this rank's earlier stores. */
inline add_to_counter(group) {
    when(IS_DRAINED || planted == RELAXED_ARRIVAL);
    memory[ARRIVED(group)]++;
    is_last = memory[ARRIVED(group)] == 2;
    if
    :: is_last && (planted != LATE_RESET || group != ROOT_GROUP) -> put(ARRIVED(group), 0, RELAXED)
    :: else
    fi
}

/* Checks and packs a child that is a rank. */
inline take_child(rank) {
    compare_chain(PAYLOAD(rank));
    if
    :: SHAPE == ALL_GATHER && !differs -> put(PACKED(rank), call, RELAXED)
    :: else
    fi
}

inline arrive(barrier) {
    is_last = true;
    if
    :: MEMBERS(SOCKET) == 2 ->
        add_to_counter(SOCKET);
        if
        :: is_last && barrier == 0 ->
            take_child(2 * SOCKET);
            take_child(2 * SOCKET + 1);
            put(GROUP_CHAIN(SOCKET), CHAIN, RELAXED)
        :: else
        fi
    :: else
    fi;
    if
    :: is_last && !differs -> add_to_counter(ROOT_GROUP)
    :: else
    fi;
    if
    :: is_last && !differs && barrier == 0 ->
        for (peer : 0 .. 1) {
            if
            :: MEMBERS(peer) == 1 -> take_child(2 * peer)
            :: MEMBERS(peer) == 2 && planted != UNCHECKED_GROUP -> compare_chain(GROUP_CHAIN(peer))
            :: else
            fi
        }
    :: else
    fi;
    disagrees = disagrees || differs;
    is_last = is_last && !differs;
    differs = false;
    if
    :: is_last && SHAPE == ALL_REDUCE ->
        for (peer : 0 .. ranks - 1) {
            compare_chain(PAYLOAD(peer))
        }
        put(RESULT, call, RELAXED)
    :: else
    fi;
    if
    :: is_last -> put(RELEASE_TURN(call), TURN_OF(call, barrier), planted != RELAXED_RELEASE)
    :: else
    fi;
    if
    :: is_last && planted == LATE_RESET -> put(ARRIVED(ROOT_GROUP), 0, RELAXED)
    :: else
    fi;
    peer = 0
}

/* The last to arrive sees its own release before the others can. */
inline tree_await(barrier) {
    await((is_last || memory[RELEASE_TURN(call)] == TURN_OF(call, barrier)));
    ranks_agree = odd == 0;
    assert(ranks_agree);
    is_last = false;
    agreed = call
}

#define HAS_PASSED(of) (memory[RELEASE_TURN(of)] / 8 == (of))
#define OLDEST (call - slots + (planted != EARLY_SLOT_REUSE))

inline await_free_slot() {
    if
    :: call >= agreed + slots ->
        await((HAS_PASSED(call - slots / 2) || HAS_PASSED(OLDEST)));
        agreed = (HAS_PASSED(call - slots / 2) -> call - slots / 2 : OLDEST)
    :: else
    fi
}

inline await_free_chunk(chunk) {
    for (peer : 0 .. ranks - 1) {
        if
        :: peer != me && chunk_use[chunk] >= agreed -> await(memory[POSITION(peer)] > chunk_use[chunk])
        :: else
        fi
    }
    peer = 0
}

/* ---- lockstep.c ---- */

#define WRITTEN 0
#define READ 1
#define FIRST_CHUNK(half) (planted == ONE_HALF -> 0 : (barriers + half) % 2 * 2)
#define STAGED_BY(rank, half) CHUNK(rank, FIRST_CHUNK(half))
#define RELAYED(slice, half) (CHUNK(2 * SOCKET, FIRST_CHUNK(half) + 1) + slice)
#define REDUCED_BY(team, slice, half) (CHUNK(2 * (team), FIRST_CHUNK(half) + 1) + 2 + slice)

#define TEAMS (SHAPE == LONG_ALL_REDUCE -> 2 : 0)
#define TEAM (TEAMS -> SOCKET : 0)
#define HAS_PIECE(lag) (step >= (lag) && step - (lag) < pieces)
#define PIECE(lag) (32 + 4 * call + step - (lag))

inline take_step() {
    if
    :: TEAMS && HAS_PIECE(TEAM + 1) ->
        for (peer : 0 .. 2 * TEAM - 1) {
            expect(REDUCED_BY(0, peer, READ), PIECE(TEAM + 1))
        }
        for (peer : 0 .. MEMBERS(SOCKET) - 1) {
            expect(STAGED_BY(2 * SOCKET + peer, READ), PIECE(TEAM + 1))
        }
        put(REDUCED_BY(TEAM, me % 2, WRITTEN), PIECE(TEAM + 1), RELAXED)
    :: else
    fi;
    if
    :: !TEAMS && HAS_PIECE(1) -> expect(STAGED_BY(0, READ), PIECE(1))
    :: TEAMS && HAS_PIECE(3) ->
        for (peer : 0 .. MEMBERS(1) - 1) {
            expect(REDUCED_BY(1, peer, READ), PIECE(3))
        }
    :: else
    fi;
    if
    :: SOCKET != TEAMS / 2 && HAS_PIECE(TEAMS + 1) ->
        put(RELAYED(me % 2, WRITTEN), PIECE(TEAMS + 1), RELAXED)
    :: else
    fi;
    if
    :: SOCKET != TEAMS / 2 && HAS_PIECE(TEAMS + 2) ->
        for (peer : 0 .. MEMBERS(SOCKET) - 1) {
            expect(RELAYED(peer, READ), PIECE(TEAMS + 2))
        }
    :: else
    fi;
    if
    :: (TEAMS || me == 0) && HAS_PIECE(TEAM) -> put(STAGED_BY(me, WRITTEN), PIECE(TEAM), RELAXED)
    :: else
    fi;
    peer = 0
}

inline run_lockstep() {
    if
    :: chunk_use[FIRST_CHUNK(WRITTEN)] != lockstep_call && planted != LOCKSTEP_IGNORES_PIPELINE ->
        await_free_chunk(FIRST_CHUNK(WRITTEN))
    :: else
    fi;
    do
    :: take_step();
        if
        :: step == pieces + TEAMS + 1 -> break
        :: else
        fi;
        barriers = 1 - barriers;
        arrive(step);
        tree_await(step);
        step++
    od;
    lockstep_call = call;
    for (step : 0 .. CHUNKS - 1) {
        chunk_use[step] = (planted == PIPELINE_IGNORES_LOCKSTEP -> 0 : call)
    }
    step = 0
}

/* ---- exchange.c and counts.c ---- */

inline post() {
    await_free_slot();
    packed_calls = (packed_calls + (SHAPE == ALL_GATHER || SHAPE == ALL_GATHER_V)) % 2;
    if
    :: SHAPE == ALL_GATHER_V -> put(PACKED(me), call, RELAXED)
    :: SHAPE == PIPELINE && me == 0 ->
        await_free_chunk(pipeline_chunk);
        chunk_use[pipeline_chunk] = call;
        put(CHUNK(0, pipeline_chunk), call, RELAXED)
    :: else
    fi;
    put(PAYLOAD(me), CHAIN, RELAXED);
    put(TURN(me), call, RELEASE)
}

inline read_from_root() {
    await(memory[TURN(0)] >= call);
    compare_chain(PAYLOAD(0));
    if
    :: differs ->
        disagrees = true;
        goto stop
    :: !differs && SHAPE == PIPELINE -> expect(CHUNK(0, pipeline_chunk), call)
    :: else
    fi
}

inline read_after_release() {
    tree_await(0);
    if
    :: SHAPE == ALL_REDUCE -> expect(RESULT, call)
    :: else ->
        for (peer : 0 .. ranks - 1) {
            expect(PACKED(peer), call)
        }
        peer = 0
    fi
}

proctype caller(byte me) {
    byte call, agreed = 1, packed_calls, barriers, lockstep_call, chunk_use[CHUNKS];
    byte step, peer, address, seen;
    bool is_last, differs;
    atomic {
        !is_switching;
        for (call : 1 .. calls) {
            post();
            if
            :: SHAPE >= LONG_BROADCAST -> run_lockstep()
            :: else ->
                arrive(0);
                if
                :: SHAPE != BROADCAST && SHAPE != PIPELINE -> read_after_release()
                :: (SHAPE == BROADCAST || SHAPE == PIPELINE) && me != 0 -> read_from_root()
                :: else
                fi
            fi;
            is_last = false;
            put(POSITION(me), call + 1, RELEASE)
        }
stop:
        skip
    }
}

init {
    byte each, choice;
    atomic {
        c_code {
            const char *letters = "bavrPBR?", *call = calls_among(letters, MAX_CALLS);
            now.ranks = setting("RANKS", 3, MAX_RANKS) == 4 ? 4 : 3;
            now.slots = setting("SLOTS", 2, MAX_SLOTS);
            now.pieces = setting("PIECES", 1, 3);
            now.odd = setting("ODD", 0, (1 << now.ranks) - 2);
            now.planted = setting("PLANT", 0, UNCHECKED_GROUP);
            for (; *call; call++)
                now.shapes[++now.calls] = strchr(letters, *call) - letters;
        }
        for (each : 1 .. calls) {
            if
            :: shapes[each] == ANY_SHAPE ->
                select (choice : 0 .. ANY_SHAPE - 1);
                shapes[each] = choice
            :: else
            fi;
            /* Earlier calls may have left the pipeline at any chunk. */
            if
            :: shapes[each] == PIPELINE ->
                select (choice : 0 .. CHUNKS - 1);
                pipeline_chunk = choice
            :: else
            fi
        }
        choice = 0;
        for (each : 0 .. ranks - 1) {
            run store_buffer(each);
            run caller(each)
        }
    }
}
