/* Threads, and memory that reorders stores.
 *
 * A thread runs undisturbed from one `when` to the next, and each access to shared memory begins
 * with one. A rank's stores wait in its buffer, where only its own loads see them, and leave in any
 * order; but none passes a store to the same word, and a release passes nothing. Loads keep their
 * order, except where a planted fault says otherwise. `me` is the thread's rank. */

#define DEPTH 3
#define RELAXED false
#define RELEASE true

typedef Store { byte word; byte value; bool is_release };
typedef Buffer { Store at[DEPTH]; byte count };

byte memory[WORDS];
Buffer buffers[MAX_RANKS + 1]; /* the last is for a thread that only aborts */
bool is_switching;
hidden byte cursor;

#define OWN buffers[me]
#define IS_DRAINED (OWN.count == 0)

active proctype scheduler() {
end:
    do
    :: d_step { is_switching -> is_switching = false }
    od
}

inline when(condition) {
    is_switching = true;
    !is_switching && (condition)
}

inline load(from, into) {
    when(true);
    d_step {
        into = memory[from];
        for (cursor : 1 .. OWN.count) {
            into = (OWN.at[cursor - 1].word == from -> OWN.at[cursor - 1].value : into)
        }
        skip
    }
}

/* Nobody else can tell when a store enters the buffer, so it needs no switch. */
inline store(to, new_value, order) {
    if
    :: OWN.count == DEPTH -> when(OWN.count < DEPTH)
    :: else
    fi;
    OWN.at[OWN.count].word = to;
    OWN.at[OWN.count].value = new_value;
    OWN.at[OWN.count].is_release = order;
    OWN.count++
}

#define MAY_PASS(i, j) (OWN.at[i].word != OWN.at[j].word)
#define MAY_LEAVE(i) (!is_switching && i < OWN.count && \
    (i == 0 || (!OWN.at[i].is_release && MAY_PASS(i, 0) && MAY_PASS(i, i - (i > 0)))))

inline leave(first) {
    memory[OWN.at[first].word] = OWN.at[first].value;
    for (cursor : first .. DEPTH - 2) {
        OWN.at[cursor].word = OWN.at[cursor + 1].word;
        OWN.at[cursor].value = OWN.at[cursor + 1].value;
        OWN.at[cursor].is_release = OWN.at[cursor + 1].is_release
    }
    OWN.at[DEPTH - 1].word = 0;
    OWN.at[DEPTH - 1].value = 0;
    OWN.at[DEPTH - 1].is_release = false;
    OWN.count--
}

proctype store_buffer(byte me) {
end:
    do
    :: d_step { MAY_LEAVE(0) -> leave(0) }
    :: d_step { MAY_LEAVE(1) -> leave(1) }
    :: d_step { MAY_LEAVE(2) -> leave(2) }
    od
}
