/* paths/shm/{exchange,source,pipeline}.c and pair.h, under the names of their functions. */

#define SHAPE shapes[HOST.call]
#define IS_SMALL (!is_long[HOST.call])
#define IS_SOURCE(rank) (SHAPE != BROADCAST || rank == 0)
#define READS (SHAPE != GATHER || me == 0)
#define SENDS (IS_SOURCE(me) && (SHAPE != GATHER || me != 0))
#define READ_STEPS (READS && (SHAPE != BROADCAST || me != 0) -> steps : 0)
#define IS_SLICED (SHAPE == ALL_REDUCE && !IS_SMALL)
#define IS_PAIRED (ranks == 2 && SHAPE >= ALL_GATHER)
#define RELEASED_STEPS (IS_SLICED -> HOST.gathered : HOST.read)

/* Also what the data of that call and step is. */
#define PLACE(call, step) ((call) * 4 + (step))

#define RESULT(step) (64 + PLACE(HOST.call, step))
#define SPOILED 127

/* A slot holds inline data, or a route. Its lowest bit says whether a step is staged already. */
#define ROUTE(first_chunk, shares) (128 + 4 * (first_chunk) + 2 * (shares))
#define FIRST_CHUNK(rank) ((HOST.routes[rank] - 128) / 4)
#define SHARES(rank) (HOST.routes[rank] / 2 % 2)
#define READY(rank) (HOST.routes[rank] % 2)

#define RING(rank, turn) HOST.ring[(rank) * CHUNKS + (turn) % CHUNKS]
#define USE (HOST.next_chunk % CHUNKS)
#define CHUNK_OF(rank, step) RING(rank, FIRST_CHUNK(rank) + (step))
#define STAGED_PIECE(source, reader, step) PIECE(CHUNK_OF(source, step), (IS_SLICED -> reader : 0))
#define NEXT(rank) (((rank) + 1) % ranks)
#define RESULT_PIECE(rank, step) \
    (SHARES(NEXT(rank)) -> STAGED_PIECE(rank, rank, step) : STAGED_PIECE(NEXT(rank), rank, step))

inline publish_position(place) {
    store(POSITION(me), place, RELEASE);
    HOST.must_wake = true
}

/* mc_pair_finish wakes nobody, which is right as long as half of the slots are more than one. */
inline publish_end() {
    store(POSITION(me), PLACE(HOST.call + 1, 0), RELEASE);
    HOST.must_wake = HOST.must_wake ||
        !(IS_PAIRED && slots > 2 && (IS_SMALL || (HOST.trades && !IS_SLICED && steps == 1)))
}

/* Sets `ok`. */
inline peers_reached(target) {
    ok = true;
    if
    :: HOST.peers_position >= target
    :: else ->
        least = 255;
        for (peer : 0 .. ranks - 1) {
            if
            :: peer != me && ok ->
                load(POSITION(peer), seen);
                ok = seen >= target;
                least = (seen < least -> seen : least)
            :: else
            fi
        }
        HOST.peers_position = (ok -> least : HOST.peers_position);
        least = 0
    fi
}

inline slot_is_free() {
    if
    :: HOST.call < HOST.agreed + slots + (planted == EARLY_SLOT_REUSE) -> ok = true
    :: else ->
        peers_reached(PLACE(HOST.call - slots / 2, 0));
        HOST.agreed = (ok -> HOST.call - slots / 2 : HOST.agreed)
    fi
}

inline claim_chunk() {
    ok = !((IS_SLICED || HOST.trades) &&
           HOST.staged >= RELEASED_STEPS + CHUNKS + (planted == EARLY_SECOND_LAP));
    if
    :: ok && HOST.chunk_use[USE] >= PLACE(HOST.agreed, 0) ->
        peers_reached(HOST.chunk_use[USE] + (planted != EARLY_CHUNK_REUSE))
    :: else
    fi
}

inline stage() {
    ok = HOST.uses_ring && HOST.staged < steps;
    if
    :: ok -> claim_chunk()
    :: else
    fi;
    if
    :: ok ->
        HOST.chunk_use[USE] = PLACE(HOST.call, HOST.staged);
        for (peer : 0 .. ranks - 1) {
            if
            :: !HOST.shares && (IS_SLICED -> peer != me : peer == 0) ->
                piece = STAGED_PIECE(me, peer, HOST.staged);
                store(piece, PLACE(HOST.call, HOST.staged), RELAXED)
            :: else
            fi
        }
        HOST.staged++;
        HOST.next_chunk++;
        if
        :: !HOST.shares -> store(STAGED(me), HOST.next_chunk, RELEASE); HOST.must_wake = true
        :: else /* the chunk is for this rank's result */
        fi;
        stirred = true
    :: else
    fi
}

inline post() {
    HOST.has_swapped = HOST.has_swapped ^ (IS_PAIRED && planted != UNTRADED_SLOT);
    if
    :: SENDS && IS_SMALL ->
        piece = PAYLOAD(me, HOST.call);
        store(piece, PLACE(HOST.call, 0), RELAXED)
    :: SENDS && !IS_SMALL ->
        HOST.uses_ring = !HOST.shares;
        HOST.trades = ranks == 2 && (IS_SLICED -> HOST.shares : SHAPE == ALL_GATHER && !HOST.shares);
        HOST.routes[me] = ROUTE(HOST.next_chunk, HOST.shares);
        stage();
        piece = PAYLOAD(me, HOST.call);
        store(piece, HOST.routes[me] + HOST.staged, RELAXED)
    :: else
    fi;
    piece = TURN(me, HOST.call);
    store(piece, HOST.call, planted != RELAXED_TURN);
    if
    :: HOST.must_wake = true
    :: IS_PAIRED && IS_SMALL && slots > 2 -> HOST.must_wake = false; wake_all() /* in step */
    fi;
    HOST.phase = COLLECT
}

/* Sets `ok`. */
inline collect() {
    ok = true;
    do
    :: ok && READS && HOST.collected < ranks ->
        if
        :: HOST.collected != me && IS_SOURCE(HOST.collected) ->
            piece = TURN(HOST.collected, HOST.call);
            load(piece, seen);
            ok = seen == HOST.call
        :: else
        fi;
        HOST.collected = HOST.collected + ok
    :: else -> break
    od;
    if
    :: ok && READS && SHAPE != BROADCAST ->
        HOST.agreed = HOST.call;
        seen = PLACE(HOST.call, 0);
        HOST.peers_position = (HOST.peers_position < seen -> seen : HOST.peers_position)
    :: else
    fi
}

#define PULLS_FROM(rank) (READS && rank != me && IS_SOURCE(rank))

/* read_small, or mc_pipeline_open. */
inline read_slots() {
    for (peer : 0 .. ranks - 1) {
        if
        :: PULLS_FROM(peer) ->
            piece = PAYLOAD(peer, HOST.call);
            load(piece, seen);
            slot_is_intact = (IS_SMALL -> seen == PLACE(HOST.call, 0) : seen >= ROUTE(0, 0));
            assert(slot_is_intact);
            HOST.routes[peer] = seen;
            HOST.did_zero_copy = HOST.did_zero_copy || (!IS_SMALL && SHARES(peer));
            HOST.trades = HOST.trades && SHARES(peer) == HOST.shares
        :: else
        fi
    }
    HOST.uses_ring = HOST.uses_ring || (IS_SLICED && SHARES(NEXT(me)))
}

/* Sets `ok`. */
inline can_read() {
    ok = HOST.read < READ_STEPS &&
         !(HOST.uses_ring && HOST.staged <= HOST.read && HOST.staged < steps);
    for (peer : 0 .. ranks - 1) {
        if
        :: ok && PULLS_FROM(peer) && !SHARES(peer) && HOST.read >= READY(peer) ->
            load(STAGED(peer), seen);
            ok = seen > FIRST_CHUNK(peer) + HOST.read
        :: else
        fi
    }
}

/* Or the loads of reduce_step. */
inline copy_step() {
    for (peer : 0 .. ranks - 1) {
        if
        :: PULLS_FROM(peer) && SHARES(peer) ->
            /* Without the acquire fence, the later look at the fault may be served first. */
            HOST.early_fault = planted == NO_ACQUIRE_FENCE && fault;
            load(CALLERS_BUFFER(peer), seen);
            HOST.has_wrong_data = HOST.has_wrong_data || seen != HOST.call
        :: PULLS_FROM(peer) && !SHARES(peer) ->
            piece = STAGED_PIECE(peer, me, HOST.read);
            load(piece, seen);
            chunk_is_intact = seen == PLACE(HOST.call, HOST.read);
            assert(chunk_is_intact)
        :: else
        fi
    }
}

inline release_step() {
    if
    :: HOST.trades ->
        seen = CHUNK_OF(me, RELEASED_STEPS - 1);
        CHUNK_OF(me, RELEASED_STEPS - 1) = CHUNK_OF(1 - me, RELEASED_STEPS - 1);
        CHUNK_OF(1 - me, RELEASED_STEPS - 1) = seen;
        HOST.chunk_use[(FIRST_CHUNK(me) + RELEASED_STEPS - 1) % CHUNKS] = 0;
        if
        :: steps == 1 -> HOST.next_chunk = FIRST_CHUNK(me) + CHUNKS
        :: else
        fi
    :: !HOST.trades && RELEASED_STEPS < steps ->
        seen = PLACE(HOST.call, RELEASED_STEPS);
        publish_position(seen)
    :: else
    fi
}

/* Clears `ok` if mc_host_reads_spoiled. */
inline recheck() {
    if
    :: ok && HOST.did_zero_copy && planted != NO_RECHECK ->
        when(true);
        ok = !(planted == NO_ACQUIRE_FENCE -> HOST.early_fault : fault)
    :: else
    fi
}

inline publish_result() {
    piece = RESULT_PIECE(me, HOST.read);
    seen = (HOST.has_wrong_data -> SPOILED : RESULT(HOST.read));
    store(piece, seen, RELAXED);
    HOST.read++;
    recheck();
    if
    :: ok ->
        store(REDUCED(me), HOST.next_result + HOST.read, planted != RELAXED_REDUCED);
        HOST.must_wake = true;
        stirred = true
    :: else
    fi
}

inline read_step() {
    can_read();
    if
    :: ok ->
        copy_step();
        if
        :: IS_SLICED -> publish_result()
        :: else -> HOST.read++; release_step(); stirred = true
        fi
    :: else
    fi
}

inline gather_step() {
    ok = IS_SLICED && HOST.gathered < HOST.read;
    for (peer : 0 .. ranks - 1) {
        if
        :: ok && peer != me -> load(REDUCED(peer), seen); ok = seen > HOST.next_result + HOST.gathered
        :: else
        fi
    }
    for (peer : 0 .. ranks - 1) {
        if
        :: ok && peer != me ->
            piece = RESULT_PIECE(peer, HOST.gathered);
            load(piece, seen);
            chunk_is_intact = seen == RESULT(HOST.gathered) || seen == SPOILED;
            assert(chunk_is_intact);
            HOST.has_wrong_data = HOST.has_wrong_data || seen == SPOILED
        :: else
        fi
    }
    if
    :: ok -> HOST.gathered++; release_step(); stirred = true
    :: else
    fi
}

inline finish_reading() {
    ok = !HOST.done_reading && RELEASED_STEPS == READ_STEPS;
    recheck();
    if
    :: ok ->
        HOST.done_reading = true;
        HOST.next_result = HOST.next_result + HOST.gathered;
        publish_end();
        stirred = true
    :: else
    fi
}

/* Sets `ok` if the reading is done, and buffers_are_in_use is false. */
inline is_finished() {
    ok = HOST.done_reading && !(HOST.uses_ring && HOST.staged < steps);
    if
    :: ok && HOST.shares && SHAPE != GATHER -> peers_reached(PLACE(HOST.call + 1, 0))
    :: ok && HOST.shares && SHAPE == GATHER ->
        load(POSITION(0), seen);
        ok = seen >= PLACE(HOST.call + 1, 0)
    :: else
    fi
}

inline pipeline_advance() {
    do
    :: stirred = false;
        gather_step();
        stage();
        read_step();
        finish_reading();
        is_finished();
        moved = moved || stirred || ok;
        if
        :: ok -> HOST.status = SUCCEEDED; break
        :: !ok && !stirred -> break
        :: else
        fi
    od
}

/* Adds to `moved`. */
inline exchange_advance() {
    if
    :: HOST.phase == POST ->
        slot_is_free();
        if
        :: ok -> post(); moved = true
        :: else
        fi
    :: else
    fi;
    if
    :: HOST.phase == COLLECT ->
        stage();
        moved = moved || ok;
        collect();
        if
        :: ok -> read_slots(); HOST.phase = TRANSFER; moved = true
        :: else
        fi
    :: else
    fi;
    if
    :: HOST.phase == TRANSFER && IS_SMALL ->
        publish_end();
        HOST.status = SUCCEEDED
    :: HOST.phase == TRANSFER && !IS_SMALL -> pipeline_advance()
    :: else
    fi;
    ok = false;
    stirred = false;
    seen = 0;
    piece = 0;
    peer = 0
}
