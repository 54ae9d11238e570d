/* The server's end of its connections. Nothing here blocks, so nobody can hold up anybody else. */
#ifndef MC_LEAVES_STORE_VISITOR_H
#define MC_LEAVES_STORE_VISITOR_H

#include "leaves/store/claims.h"
#include "leaves/store/listeners.h"

typedef struct mc_visitor mc_visitor;

typedef struct mc_visitors {
    const mc_launch *launch;
    int epoll;                  /* a visitor's events carry a pointer to it */
    const mc_addresses *served; /* where a referral sends a client */
    mc_table table;
    mc_claims claims;
    rt_list strangers; /* who have yet to prove themselves, oldest first */
    rt_list members;   /* the longest idle first */
    size_t count;
    bool has_warned, has_run_short;
} mc_visitors;

/* Logs this thread's last error, the first time: its victims see only a store that fails them. */
void mc_visitors_run_short(mc_visitors *all);

/* Takes over `fd`. */
void mc_visitor_greet(mc_visitors *all, int fd, mc_listener_kind via, const mc_address *from);

/* Handles an event. It may free this visitor, but no other. */
void mc_visitor_serve(mc_visitors *all, mc_visitor *visitor);

/* Hangs up on a visitor who can be spared; false if all have only just been active. */
bool mc_visitors_make_room(mc_visitors *all);

/* Hangs up on strangers who have had their time. */
void mc_visitors_expire(mc_visitors *all);

void mc_visitors_free(mc_visitors *all);

#endif
