#include "apps/checkpoint/paths.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define SPACES " \t\r\n"

#define REFUSE(format, given)                                                                      \
    mc_fail(MC_INVALID_ARGUMENT, "the path %s " format, mc_quote(given).text)

bool mc_starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

bool mc_ends_with(const char *text, const char *end) {
    size_t length = strlen(text);
    return length >= strlen(end) && strcmp(text + length - strlen(end), end) == 0;
}

static bool exists(const char *path) {
    return access(path, F_OK) == 0;
}

static mc_status expand_home(const char *given, char *path) {
    size_t length = strcspn(given, "/");
    const char *home = length == 1 ? getenv("HOME") : NULL;
    char user[LOGIN_NAME_MAX], scratch[4096];
    struct passwd facts, *found = NULL;
    snprintf(user, sizeof user, "%.*s", (int)length - 1, given + 1);
    if (*user)
        getpwnam_r(user, &facts, scratch, sizeof scratch, &found);
    else if (!home || !*home)
        getpwuid_r(getuid(), &facts, scratch, sizeof scratch, &found);
    home = found ? found->pw_dir : home;
    return home && *home ? mc_join_path(path, home, given + length + strspn(given + length, "/"))
                         : REFUSE("starts in a home folder that is unknown (spell it out)", given);
}

static mc_status decode_file_url(const char *given, char *path) {
    const char *at = given + strlen("file:");
    at += mc_starts_with(at, "//localhost/") ? strlen("//localhost")
          : mc_starts_with(at, "///")        ? 2
                                             : 0;
    if (mc_starts_with(at, "//"))
        return REFUSE("names a host (a local path has three slashes: file:///folder)", given);
    for (; *at; at++, path++) {
        bool is_escape = *at == '%' && strspn(at + 1, "0123456789abcdefABCDEF") >= 2;
        *path = *at;
        if (is_escape && !(*path = (char)strtol((const char[]){at[1], at[2], '\0'}, NULL, 16)))
            return REFUSE("holds a null character", given);
        at += is_escape ? 2 : 0;
    }
    *path = '\0';
    return MC_OK;
}

/* Refuses unexpanded variables, drive letters and stray quotes, unless such a path exists. */
static mc_status check_spelling(const char *path) {
    const char *variable = strchr(path, '$');
    char place[PATH_MAX];
    if (variable && variable[1] && strchr(LETTERS "{(_", variable[1])) {
        snprintf(place, sizeof place, "%.*s", (int)(variable - path) + (int)strcspn(variable, "/"),
                 path);
        if (!exists(place))
            return REFUSE("holds a variable that was not expanded (expand it, or if that is its "
                          "name, make the folder first)",
                          path);
    }
    if (exists(path))
        return MC_OK;
    if (strspn(path, LETTERS) == 1 && path[1] == ':' && path[2] && strchr("/\\", path[2]))
        return REFUSE("starts with a drive letter (give the path that it has on Linux)", path);
    if (strchr(SPACES "\"'", *path) || strchr(SPACES "\"", strchr(path, '\0')[-1]))
        return REFUSE("has white space or a quote at an end (strip it, or if that is its name, "
                      "make the folder first)",
                      path);
    return MC_OK;
}

mc_status mc_resolve_path(const char *given, char *path) {
    if (!given || !*given || strnlen(given, PATH_MAX) == PATH_MAX)
        return mc_fail(MC_INVALID_ARGUMENT, "the path must have 1 to %d bytes", PATH_MAX - 1);
    /* One slash is enough, since that is what Python's pathlib leaves of a URL's two. */
    size_t scheme = strspn(given, LETTERS) ? strspn(given, LETTERS "0123456789+-.") : 0;
    bool is_url = scheme > 1 && (mc_starts_with(given + scheme, ":/") ||
                                 (mc_starts_with(given + scheme, "::") && strstr(given, ":/")));
    if (!is_url && *given != '~') {
        snprintf(path, PATH_MAX, "%s", given);
        return check_spelling(path);
    }
    if (is_url && strncasecmp(given, "file:/", strlen("file:/")) != 0)
        return REFUSE("is a URL, and checkpoints lie in a file system (mount the store and give "
                      "that path, or copy the folder there; for a local folder of this name, put "
                      "./ before it)",
                      given);
    if (exists(given))
        return REFUSE("also names something in the working folder (put ./ before it for that, or "
                      "spell out the other)",
                      given);
    mc_status status = is_url ? decode_file_url(given, path) : expand_home(given, path);
    return status == MC_OK ? check_spelling(path) : status;
}
