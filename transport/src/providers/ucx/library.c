#include "library.h"

#include "memory.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libucp.so.0"
#define OLDEST_MINOR 13
#define FIRST_MINOR_WITH_PREFIXES 16
#define FIRST_MINOR_WITHOUT_PEER_MODE 22 /* the oldest tested without peer mode */
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* libucs reads these while it is loaded, when it would patch libc's mmap and install signal
 * handlers. The modules left out let a peer reach our memory through the kernel, where closing a
 * connection cannot stop it, or take long to look for devices that we never use. */
static const char *const load_settings[] = {
    "UCX_MEM_EVENTS=n",
    "UCX_MEMTYPE_CACHE=n",
    "UCX_HANDLE_ERRORS=none",
    "UCX_ERROR_SIGNALS=",
    "UCX_DEBUG_SIGNO=0",
    "UCX_VFS_ENABLE=n",
    "UCX_MODULES=^cma,knem,xpmem,cuda,rocm,ze,fuse",
};

/* For our context alone. UCX 1.13 knows some of these by shorter names, and warns about any that
 * no transport has read. */
static const struct {
    const char *name, *old_name, *value;
    enum {
        ALWAYS,
        WITH_NICS,
        OLD_WITHOUT_NICS
    } when;
} context_settings[] = {
    {"WARN_INVALID_CONFIG", "WARN_INVALID_CONFIG", "n", ALWAYS},
    {"RCACHE_ENABLE", "RCACHE_ENABLE", "n", ALWAYS},
    {"IB_REG_METHODS", "REG_METHODS", "direct", WITH_NICS},
    /* connect() would block, with the transport's lock held. */
    {"TCP_CONN_NB", "CONN_NB", "y", ALWAYS},
    /* Without it, endpoints in peer mode may not use shared memory. */
    {"MM_ERROR_HANDLING", "MM_ERROR_HANDLING", "y", ALWAYS},
    /* A worker has one peer, and these buffers are filled in at once, or pinned. */
    {"MM_RX_BUFS_GROW", "MM_RX_BUFS_GROW", "128", ALWAYS},
    {"IB_RX_QUEUE_LEN", "IB_RX_QUEUE_LEN", "256", WITH_NICS},
    {"IB_RX_BUFS_GROW", "IB_RX_BUFS_GROW", "128", WITH_NICS},
    {"IB_TX_BUFS_GROW", "IB_TX_BUFS_GROW", "64", WITH_NICS},
    /* Over TCP, UCX 1.13 completes a zero-copy send twice if its reader goes away, and aborts. */
    {"ZCOPY_THRESH", "ZCOPY_THRESH", "inf", OLD_WITHOUT_NICS},
};

ucx_functions rt_ucp;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these five */
static bool loaded, inherited;
static unsigned holders;
static ucp_context_h shared_context;
static __typeof__(ucs_status_string) *status_string;

static _Atomic bool wants_peer_mode;
static _Thread_local char logged_error[200];

/* A child would share its parent's event set, and wait for a thread that it does not have. */
static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    inherited |= holders > 0;
}

RT_ON_FORK(reset_in_child)

/* Errors that matter are also returned by calls, and UCX logs at length when a peer dies. So only a
 * fatal error is shown by default. */
static int forward_log(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                       const void *part, const char *format, va_list arguments) {
    (void)file, (void)line, (void)function, (void)part;
    char text[RT_ERROR_BYTES];
    vsnprintf(text, sizeof text, format, arguments);
    if (level <= UCS_LOG_LEVEL_ERROR)
        snprintf(logged_error, sizeof logged_error, ": %.190s", text);
    rt_log(level == UCS_LOG_LEVEL_FATAL  ? RT_LOG_ERROR
           : level <= UCS_LOG_LEVEL_WARN ? RT_LOG_INFO
                                         : RT_LOG_DEBUG,
           "UCX: %s", text);
    return 0; /* UCS_LOG_FUNC_RC_STOP */
}

const char *rt_ucx_explain(ucs_status_t status) {
    static _Thread_local char text[sizeof logged_error + 64];
    snprintf(text, sizeof text, "%s%s", status_string(status), logged_error);
    logged_error[0] = '\0';
    return text;
}

static bool has_nics(void) {
    return access("/dev/infiniband", F_OK) == 0;
}

bool rt_ucx_wants_peer_mode(void) {
    return wants_peer_mode;
}

static rt_status fail_to_load(const char *reason) {
    return rt_fail(RT_NOT_SUPPORTED,
                   "the ucx provider needs UCX 1.%d or later (Debian's libucx0): %s", OLDEST_MINOR,
                   reason);
}

static rt_status check_with_lock(void) {
    if (inherited)
        return rt_fail(RT_NOT_SUPPORTED, "the ucx provider cannot work in a process that was "
                                         "forked with a ucx connection open: fork first, or exec");
    if (loaded)
        return RT_OK;
    /* With RTLD_NOLOAD, only a library that cannot be found is an error. */
    dlerror();
    void *library = dlopen(LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    const char *error = dlerror();
    if (library)
        dlclose(library);
    return error ? fail_to_load(error) : RT_OK;
}

rt_status rt_ucx_check(void) {
    pthread_mutex_lock(&lock);
    rt_status status = check_with_lock();
    pthread_mutex_unlock(&lock);
    return status;
}

/* setenv could free the array that another thread's getenv is walking. Swapping one pointer between
 * two arrays that both stay valid cannot hurt it, though a race detector would object. */
__attribute__((no_sanitize("thread"))) static void *load_with_settings(void) {
    static char **extended;
    static size_t room;
    char **original = environ;
    size_t count = 0;
    while (original && original[count])
        count++;
    /* No array can be freed, so a load that keeps failing must not take a new one each time. */
    if (!extended || count > room) {
        extended = calloc(count + COUNT(load_settings) + 1, sizeof *extended);
        room = count;
    }
    if (!extended)
        return NULL;
    for (size_t i = 0; i < count; i++)
        extended[i] = original[i];
    /* Last, because getenv finds the first: the user's own values win. */
    for (size_t i = 0; i < COUNT(load_settings); i++)
        extended[count + i] = (char *)load_settings[i];
    extended[count + COUNT(load_settings)] = NULL;
    __atomic_store_n(&environ, extended, __ATOMIC_RELEASE);
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_NODELETE);
    if (environ == extended)
        __atomic_store_n(&environ, original, __ATOMIC_RELEASE);
    return library;
}

static bool find(void *library, const char *name, void *slot) {
    void *function = dlsym(library, name);
    memcpy(slot, &function, sizeof function);
    return function != NULL;
}

/* A UCX that the program has loaded itself keeps its own hooks, handlers and log. */
static rt_status load(void) {
    void *theirs = dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD);
    void *library = theirs ? dlopen(LIBRARY, RTLD_NOW | RTLD_NODELETE) : load_with_settings();
    /* Declared here, because its header needs GNU C in some versions, and is missing in others. */
    void (*push_log_handler)(__typeof__(forward_log) *) = NULL;
    bool complete = library && find(library, "ucs_status_string", (void *)&status_string) &&
                    find(library, "ucs_log_push_handler", (void *)&push_log_handler);
#define UCX_FIND(name) complete = complete && find(library, "ucp_" #name, (void *)&rt_ucp.name);
    UCX_FUNCTIONS(UCX_FIND)
    if (!complete) {
        const char *error = dlerror();
        return fail_to_load(error ? error : "no memory to load it");
    }
    unsigned major, minor, release;
    rt_ucp.get_version(&major, &minor, &release);
    if (major == 1 && minor < OLDEST_MINOR)
        return fail_to_load("this one is older");
    if (!theirs)
        push_log_handler(forward_log);
    rt_log(RT_LOG_DEBUG, "using UCX %u.%u.%u", major, minor, release);
    wants_peer_mode = (major == 1 && minor < FIRST_MINOR_WITHOUT_PEER_MODE) || has_nics();
    loaded = true;
    return RT_OK;
}

static void configure(ucp_config_t *config) {
    unsigned major, minor, release;
    rt_ucp.get_version(&major, &minor, &release);
    bool is_old = major == 1 && minor < FIRST_MINOR_WITHOUT_PEER_MODE, nics = has_nics();
    const bool applies[] = {
        [ALWAYS] = true, [WITH_NICS] = nics, [OLD_WITHOUT_NICS] = is_old && !nics};
    for (size_t i = 0; i < COUNT(context_settings); i++) {
        char variable[64];
        snprintf(variable, sizeof variable, "UCX_%s", context_settings[i].name);
        if (getenv(variable) || !applies[context_settings[i].when])
            continue;
        rt_ucp.config_modify(config,
                             minor < FIRST_MINOR_WITH_PREFIXES ? context_settings[i].old_name
                                                               : context_settings[i].name,
                             context_settings[i].value);
    }
}

static rt_status make_context(void) {
    ucp_params_t parameters = {.field_mask =
                                   UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                               .features = UCP_FEATURE_RMA | UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
                               .mt_workers_shared = 1};
    ucp_config_t *config;
    ucs_status_t status = rt_ucp.config_read(NULL, NULL, &config);
    if (status == UCS_OK) {
        configure(config);
        status = rt_ucp.init_version(1, OLDEST_MINOR, &parameters, config, &shared_context);
        rt_ucp.config_release(config);
    }
    if (status != UCS_OK)
        return rt_fail(RT_NOT_SUPPORTED, "cannot start UCX (%s): check UCX_TLS and UCX_NET_DEVICES",
                       rt_ucx_explain(status));
    return RT_OK;
}

rt_status rt_ucx_context_hold(ucp_context_h *context) {
    pthread_mutex_lock(&lock);
    rt_status status = check_with_lock();
    if (status == RT_OK && !loaded)
        status = load();
    if (status == RT_OK && holders++ == 0 && (status = make_context()) != RT_OK)
        holders = 0;
    *context = status == RT_OK ? shared_context : NULL;
    pthread_mutex_unlock(&lock);
    return status;
}

void rt_ucx_context_release(void) {
    pthread_mutex_lock(&lock);
    if (holders == 1) {
        rt_ucx_unmap_all();
        rt_ucp.cleanup(shared_context);
    }
    holders--;
    pthread_mutex_unlock(&lock);
}
