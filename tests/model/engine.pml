/* The threads of a rank: core/{wake,fault,submit,progress,wait,background}.c.
 *
 * A futex is one bit, which says whether it was signalled since its sleeper read the ticket. No
 * sleep has a timeout, so a lost wake-up is a deadlock; only the background thread's nap ends by
 * itself, since the protocol relies on that. Read-modify-writes drain the store buffer. */

#define CALLER 0
#define BACKGROUND 1
#define SLEEPER(kind) (1 << (2 * me + kind))

#define ENGINE_VARIABLES bool ok, moved, stirred, was_broken; byte peer, seen, least, piece

inline read_ticket(kind) {
    when(true);
    rung = rung & ~SLEEPER(kind)
}

inline announce_sleep(kind) {
    when(IS_DRAINED);
    asleep = asleep | SLEEPER(kind)
}

inline wake_all() {
    when(IS_DRAINED || planted == NO_PUBLISHER_FENCE);
    if
    :: asleep ->
        when(IS_DRAINED);
        seen = asleep;
        asleep = 0;
        do
        :: seen -> when(true); rung = rung | (seen & -seen); seen = seen & (seen - 1)
        :: else -> break
        od
    :: else
    fi
}

/* Sets `moved`. A blocking call's first round is the straight path of mc_run_exchange, which looks
 * for no fault, and wakes nobody unless the call ends there. */
inline engine_progress(is_straight) {
    when(true);
    was_broken = fault && !is_straight;
    moved = false;
    exchange_advance();
    if
    :: HOST.must_wake && (!is_straight || HOST.status == SUCCEEDED) ->
        HOST.must_wake = false;
        wake_all()
    :: else
    fi;
    HOST.status = (was_broken && HOST.status == PENDING -> FAILED : HOST.status);
    was_broken = false
}

/* A lock that no other thread wants needs no switch. */
inline lock() {
    if
    :: me == asynchronous_rank -> when(!HOST.is_locked); HOST.is_locked = true
    :: else
    fi
}

inline background_attend() {
    HOST.submitted = true;
    HOST.registered = true;
    when(true);
    if
    :: HOST.is_asleep ->
        HOST.is_asleep = false;
        when(IS_DRAINED);
        rung = rung | SLEEPER(BACKGROUND)
    :: else
    fi
}

inline begin_call() {
    HOST.call++;
    if
    :: SENDS && !IS_SMALL -> HOST.shares = true; store(CALLERS_BUFFER(me), HOST.call, RELAXED)
    :: true
    fi;
    HOST.status = PENDING
}

inline end_call() {
    success_has_right_data = HOST.status != SUCCEEDED || !HOST.has_wrong_data;
    assert(success_has_right_data);
    if
    :: HOST.shares -> store(CALLERS_BUFFER(me), 0, RELAXED) /* the caller has it back */
    :: else
    fi;
    d_step {
        HOST.phase = POST;
        HOST.collected = 0;
        HOST.staged = 0;
        HOST.read = 0;
        HOST.gathered = 0;
        HOST.shares = false;
        HOST.uses_ring = false;
        HOST.trades = false;
        HOST.did_zero_copy = false;
        HOST.done_reading = false;
        for (cursor : 0 .. MAX_RANKS - 1) {
            HOST.routes[cursor] = 0
        }
        skip
    }
}

#define IS_ASYNCHRONOUS (me == asynchronous_rank)

inline leave_pending() {
    HOST.has_waiter = false;
    if
    :: planted != NO_HANDOVER || is_first_round -> background_attend()
    :: else
    fi;
    HOST.is_locked = false
}

inline sleep() {
    if
    :: planted == LATE_TICKET -> read_ticket(CALLER)
    :: planted == NO_SECOND_LOOK -> announce_sleep(CALLER)
    :: else
    fi;
    when(rung & SLEEPER(CALLER))
}

/* The first round starts the call, and the others are mc_engine_wait's. Of those that find nothing
 * while it spins, one stands for all. An asynchronous caller waits for good, for a while or not at
 * all, and then computes until the call has ended. */
inline drive_call() {
    is_first_round = true;
    do
    :: HOST.status != PENDING -> HOST.has_waiter = false; HOST.is_locked = false; break
    :: else ->
        if
        :: is_sleepy && planted != LATE_TICKET -> read_ticket(CALLER)
        :: else
        fi;
        if
        :: is_sleepy && planted != NO_SECOND_LOOK -> announce_sleep(CALLER)
        :: else
        fi;
        engine_progress((is_first_round && !IS_ASYNCHRONOUS));
        if
        :: HOST.status != PENDING
        :: HOST.status == PENDING && IS_ASYNCHRONOUS ->
            leave_pending();
            if
            :: is_first_round -> lock(); HOST.has_waiter = true
            :: when(HOST.status != PENDING && !HOST.is_locked); break
            fi
        :: HOST.status == PENDING && !(IS_ASYNCHRONOUS && is_first_round) ->
            HOST.is_locked = false;
            if
            :: is_sleepy && !moved -> sleep()
            :: else
            fi;
            lock()
        fi;
        is_sleepy = !moved && !is_first_round;
        is_first_round = false
    od;
    is_sleepy = false;
    is_first_round = false;
    moved = false
}

proctype caller(byte me) {
    ENGINE_VARIABLES;
    bool is_sleepy, is_first_round;
    atomic {
        !is_switching;
        do
        :: HOST.call == calls || HOST.status == FAILED -> break
        :: else ->
            when(true);
            if
            :: fault -> break
            :: else
            fi;
            lock();
            begin_call();
            drive_call();
            end_call()
        od
    }
}

proctype background(byte me) {
    ENGINE_VARIABLES;
    bool about_to_sleep = true, is_active;
    atomic {
        !is_switching;
        do
        :: read_ticket(BACKGROUND);
            when(true);
            HOST.is_asleep = about_to_sleep;
            when(true);
            if
            :: HOST.registered && HOST.is_locked -> is_active = true
            :: HOST.registered && !HOST.is_locked ->
                HOST.is_locked = true;
                is_active = HOST.submitted;
                HOST.registered = HOST.status == PENDING || HOST.submitted;
                HOST.submitted = HOST.submitted && !about_to_sleep;
                if
                :: HOST.status == PENDING && !HOST.has_waiter ->
                    if
                    :: about_to_sleep && planted != QUIET_BACKGROUND -> announce_sleep(BACKGROUND)
                    :: else
                    fi;
                    engine_progress(false);
                    moved = moved || HOST.status != PENDING
                :: else
                fi;
                HOST.is_locked = false
            :: else
            fi;
            if
            :: about_to_sleep && !moved && is_active -> when(true); HOST.is_asleep = false
            :: about_to_sleep && !moved && !is_active ->
                is_switching = true;
end:            !is_switching && (rung & SLEEPER(BACKGROUND))
            :: else
            fi;
            if
            :: about_to_sleep = true
            :: moved -> about_to_sleep = false
            fi;
            moved = false;
            is_active = false
        od
    }
}

/* mc_host_break, from a thread whose own store buffer is empty. */
proctype aborter() {
    byte me = MAX_RANKS, seen;
    atomic {
        !is_switching;
        fault = true;
        if
        :: planted != SILENT_ABORT -> wake_all()
        :: else
        fi
    }
}
