#include "fabric.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool rt_ucx_host_has_efa(const char *sysfs) {
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%s/*/device/driver", sysfs);
    glob_t drivers = {0};
    bool has_efa = false;
    glob(text, GLOB_NOSORT, NULL, &drivers);
    for (size_t i = 0; i < drivers.gl_pathc; i++) {
        ssize_t length = readlink(drivers.gl_pathv[i], text, sizeof text);
        has_efa |= length >= 4 && memcmp(text + length - 4, "/efa", 4) == 0;
    }
    globfree(&drivers);
    return has_efa;
}

/* From lines such as
 *     #      resource 3  :  md 2  dev 2  flags -- sysv/memory */
ucx_transports rt_ucx_parse_transports(const char *text) {
    return (ucx_transports){.shared_memory = strstr(text, " sysv/") || strstr(text, " posix/") ||
                                             strstr(text, " xpmem/"),
                            .verbs = strstr(text, "_verbs/") != NULL,
                            .srd = strstr(text, " srd/") != NULL,
                            .gpus = strstr(text, "_copy/") != NULL};
}

/* From lines such as
 *     #  lane[0]:  1:rc_verbs/mlx5_0:1.0 md[1] -> md[1]/ib rma_bw#0 am wireup
 * If those should change, everything goes in the stream, which is slower but right.
 *
 * Only a NIC's reads and writes count. UCX's emulation aborts the target's process if the other end
 * goes away before an answer has been sent. Its puts over TCP, and through the kernel, still land
 * after the target has closed the endpoint and unmapped the memory. */
ucx_lanes rt_ucx_parse_lanes(char *text) {
    ucx_lanes lanes = {0};
    unsigned all = 0, rc = 0, dc = 0, srd = 0;
    char *rest;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        if (!strstr(line, "lane["))
            continue;
        if (strstr(line, " am ") || strcmp(line + strlen(line) - 3, " am") == 0)
            lanes.sends_over_tcp = strstr(line, ":tcp/") != NULL;
        if (!strstr(line, " rma_bw#"))
            continue;
        all++;
        rc += strstr(line, ":rc_") != NULL;
        dc += strstr(line, ":dc_") != NULL;
        srd += strstr(line, ":srd/") != NULL;
    }
    lanes.has_gets = all > 0 && rc + dc + srd == all;
    lanes.has_puts =
        all > 0 && rc + dc == all; /* some EFA NICs cannot write, and UCX does not say */
    lanes.has_rendezvous = all > 0 && rc == all;
    return lanes;
}
