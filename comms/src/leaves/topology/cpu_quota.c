#include "leaves/topology/cpu_quota.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct cgroup {
    int version;           /* of the hierarchy that has the cpu controller; 0 if there is none */
    char path[PATH_MAX];   /* in that hierarchy */
    char folder[PATH_MAX]; /* where it is mounted */
    size_t mount_length;   /* of the part of `folder` that is the mount point */
} cgroup;

static void each_line(const char *path, bool (*is_last)(cgroup *own, char *line), cgroup *own) {
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    char *line = NULL;
    size_t room = 0;
    for (bool done = false; !done && getline(&line, &room, file) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        done = is_last(own, line);
    }
    free(line);
    fclose(file);
}

static bool lists_cpu(char *list) {
    while (list)
        if (strcmp(strsep(&list, ","), "cpu") == 0)
            return true;
    return false;
}

/* "id:controllers:path". Version 2 lists no controllers, and has cpu unless version 1 does. */
static bool take_membership(cgroup *own, char *line) {
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    int version = !line ? 0 : !*controllers ? 2 : lists_cpu(controllers) ? 1 : 0;
    if (version) {
        own->version = version;
        snprintf(own->path, sizeof own->path, "%s", line);
    }
    return version == 1;
}

/* The kernel writes white space and backslashes as a backslash and three octal digits. */
static char *unescape(char *text) {
    char *to = text;
    for (const char *at = text; *at; to++) {
        bool is_escape = *at == '\\' && strspn(at + 1, "01234567") >= 3;
        *to = (char)(is_escape ? (at[1] - '0') * 64 + (at[2] - '0') * 8 + (at[3] - '0') : *at);
        at += is_escape ? 4 : 1;
    }
    *to = '\0';
    return text;
}

/* "id parent device root mount-point options... - type source options". The root is the cgroup that
 * is mounted, which in a container is often its own. */
static bool take_mount(cgroup *own, char *line) {
    char *rest = strstr(line, " - "), *fields[5];
    if (!rest)
        return false;
    *rest = '\0';
    rest += strlen(" - ");
    const char *type = strsep(&rest, " ");
    strsep(&rest, " ");
    if (own->version == 2 ? strcmp(type, "cgroup2") != 0
                          : strcmp(type, "cgroup") != 0 || !lists_cpu(rest))
        return false;
    for (int i = 0; i < 5; i++)
        if (!(fields[i] = strsep(&line, " ")))
            return false;
    const char *root = unescape(fields[3]), *mount = unescape(fields[4]);
    size_t length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(own->path, root, length) != 0)
        return false;
    const char *below = strcmp(own->path + length, "/") == 0 ? "" : own->path + length;
    /* A path that climbs is that of a cgroup outside this process's namespace. */
    if ((*below && *below != '/') || strncmp(below, "/..", strlen("/..")) == 0 ||
        snprintf(own->folder, sizeof own->folder, "%s%s", mount, below) >= PATH_MAX)
        return false;
    own->mount_length = strlen(mount);
    return true;
}

/* The first and the second number in a file. "max" and a missing one read as 0. */
static void read_numbers(const char *folder, const char *name, long long *first,
                         long long *second) {
    char path[PATH_MAX + 32], text[64] = "", *end;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file && !fgets(text, sizeof text, file))
        *text = '\0';
    if (file)
        fclose(file);
    *first = strtoll(text, &end, 10);
    if (second)
        *second = strtoll(end, NULL, 10);
}

static void add_quota(const cgroup *own, mc_cpu_quotas *quotas) {
    long long quota, period = 0;
    read_numbers(own->folder, own->version == 2 ? "cpu.max" : "cpu.cfs_quota_us", &quota, &period);
    if (own->version == 1 && quota > 0)
        read_numbers(own->folder, "cpu.cfs_period_us", &period, NULL);
    struct stat facts;
    if (quota > 0 && period > 0 && stat(own->folder, &facts) == 0)
        quotas->at[quotas->count++] = (mc_cpu_quota){facts.st_ino, (double)quota / (double)period};
}

void mc_read_cpu_quotas(mc_cpu_quotas *quotas) {
    cgroup own = {0};
    quotas->count = 0;
    each_line("/proc/self/cgroup", take_membership, &own);
    if (own.version)
        each_line("/proc/self/mountinfo", take_mount, &own);
    while (own.mount_length && quotas->count < MC_MAX_CPU_QUOTAS) {
        add_quota(&own, quotas);
        char *slash = strrchr(own.folder + own.mount_length, '/');
        if (!slash)
            break;
        *slash = '\0';
    }
}
