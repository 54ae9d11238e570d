#include "options.h"

#include "../common/outcome.h"

#include <meshcomms/transport.h>

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const perf_operation_names[PERF_OPERATIONS] = {"write", "read", "send", "pingpong",
                                                           "notify"};

static bool parse_operations(const perf_flag *flag, const char *text) {
    unsigned *operations = flag->target;
    *operations = 0;
    for (const char *word = text;; word++) {
        size_t length = strcspn(word, ",");
        unsigned named = strncmp(word, "all", 3) == 0 && length == 3 ? ~0U : 0;
        for (int i = 0; i < PERF_OPERATIONS; i++)
            if (strlen(perf_operation_names[i]) == length &&
                strncmp(word, perf_operation_names[i], length) == 0)
                named = 1U << i;
        if (!named)
            return perf_flag_refuse(flag, text,
                                    "expected all, or a list of write, read, send, pingpong and "
                                    "notify");
        *operations |= named;
        word += length;
        if (!*word)
            return true;
    }
}

static bool parse_provider(const perf_flag *flag, const char *text) {
    char known[256] = "";
    for (size_t i = 0; rt_provider_at(i); i++) {
        const char *name = rt_provider_name(rt_provider_at(i));
        if (strcmp(text, name) == 0) {
            *(unsigned *)flag->target = rt_provider_at(i);
            return true;
        }
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i > 0 ? ", " : "", name);
    }
    return perf_flag_refuse(flag, text, "expected one of %s", known);
}

static bool parse_cores(const perf_flag *flag, const char *text) {
    int *cores = flag->target;
    const char *next = text;
    for (int i = 0; i < 2; i++) {
        char *end;
        long core = strtol(next, &end, 10);
        if (end == next || *end != (i == 0 ? ',' : '\0') || core < 0 || core >= CPU_SETSIZE)
            return perf_flag_refuse(flag, text, "expected two cores, such as 0,1");
        cores[i] = (int)core;
        next = end + 1;
    }
    return true;
}

static bool check_together(const perf_options *options) {
    if (options->listens && options->address) {
        perf_complain("-l (--listen) is for one host and -a (--address) for the other");
        return false;
    }
    if (options->piece_bytes && options->operations & ~(1U << PERF_WRITE | 1U << PERF_READ)) {
        perf_complain("-s (--scatter) needs -o (--op) write or read: only those have batches");
        return false;
    }
    return perf_sweep_check(&options->sweep);
}

bool perf_options_parse(int argc, char **argv, perf_options *options) {
    *options = (perf_options){.cores = {PERF_UNBOUND, PERF_UNBOUND}};
    perf_flag flags[] = {
        [PERF_SWEEP_FLAGS] = {'o', "op", "write,read",
                              "a list of write, read, send, pingpong and notify, or all",
                              parse_operations, &options->operations, 0, 0},
        {'n', "iters", "20", "timed calls", perf_parse_int, &options->iterations, 1, INT_MAX},
        {'w', "warmup_iters", "1", "untimed calls before them", perf_parse_int, &options->warmups,
         0, INT_MAX},
        {'c', "check", "1", "further rounds, whose bytes are checked", perf_parse_int,
         &options->checks, 0, INT_MAX},
        {'d', "depth", "1", "calls in flight; 1: each blocks", perf_parse_int, &options->depth, 1,
         PERF_MAX_DEPTH},
        {'s', "scatter", "0", "each call is a batch of shuffled pieces of this size",
         perf_parse_size, &options->piece_bytes, 0, 0},
        {'R', "local_register", "0", "1: buffers from rt_alloc; 0: from malloc", perf_parse_int,
         &options->library_memory, 0, 1},
        {'p', "provider", NULL, "one that meshcomms-info lists (default: MESHCOMMS_TRANSPORT's)",
         parse_provider, &options->provider, 0, 0},
        {'P', "target_polls", "0", "1: the target spins on a request, and never sleeps",
         perf_parse_int, &options->target_polls, 0, 1},
        {'C', "cores", NULL, "the initiator's core and the target's, such as 0,1", parse_cores,
         options->cores, 0, 0},
        {'T', "timeout", "0", "seconds for each call; 0: MESHCOMMS_TIMEOUT", perf_parse_int,
         &options->timeout, 0, INT_MAX},
        {'l', "listen", "0", "1: be the target of another host, and print the address for it",
         perf_parse_int, &options->listens, 0, 1},
        {'a', "address", NULL, "be the initiator for the target at this address; -: read it",
         perf_parse_text, (void *)&options->address, 0, 0},
    };
    perf_sweep_flags(&options->sweep, flags);
    return perf_flags_parse(flags, sizeof flags / sizeof *flags, argc, argv) &&
           check_together(options);
}
