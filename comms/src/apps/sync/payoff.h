/* Whether deltas make a server's pulls faster. They save time on the link, and cost processor time
 * for digests and decoding, so the server keeps an account of both. It stops when they have lost
 * more than an allowance of 2% of each pull's time, and tries again once that has paid the loss. */
#ifndef MC_APPS_SYNC_PAYOFF_H
#define MC_APPS_SYNC_PAYOFF_H

#include <stdbool.h>

#define MC_ALLOWANCE 0.02
#define MC_TRIAL_PULLS 2 /* the first only takes the digests */
#define MC_CLEAR_GAIN 8

/* It starts as zeros. */
typedef struct mc_payoff {
    bool is_off;
    bool wants_whole_pull; /* to time it */
    bool has_dear_digests; /* they cost more than the allowance */
    unsigned pulls;        /* since deltas were last turned on */
    unsigned whole_pulls;
    double whole_seconds; /* what reading everything takes */
    double credit;        /* in seconds */
} mc_payoff;

/* A pull has read `share` of the bytes. `overhead` is its processor time for deltas. */
static inline void mc_payoff_record(mc_payoff *self, double share, double seconds,
                                    double overhead) {
    if (share > 0.5) {
        self->whole_seconds = seconds > overhead ? (seconds - overhead) / share : 0;
        if (overhead > 0)
            self->has_dear_digests = overhead > MC_ALLOWANCE * self->whole_seconds;
        self->whole_pulls += self->whole_pulls < 2;
    }
    if (self->wants_whole_pull) /* which could gain nothing, so a new trial starts with it */
        self->pulls = 0;
    /* The first pull may have been slow only because its pages were new. */
    self->wants_whole_pull =
        self->whole_pulls == 1 && share <= 0.5 && self->whole_seconds < MC_CLEAR_GAIN * overhead;
    self->credit += (1 - share + MC_ALLOWANCE) * self->whole_seconds - overhead;
    if (self->credit > self->whole_seconds)
        self->credit = self->whole_seconds;
    self->pulls = self->is_off ? 0 : self->pulls + (self->pulls < MC_TRIAL_PULLS);
    if (self->is_off || self->pulls == MC_TRIAL_PULLS)
        self->is_off = self->credit < 0;
}

#endif
