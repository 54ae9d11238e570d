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
#define TCP_PACKET_BYTES ((size_t)512 << 10)
#define TCP_SEGMENT "513k" /* a packet and its headers */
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

typedef enum condition {
    ALWAYS,
    WITH_NICS,
    WITHOUT_NICS,
    WITH_EFA,
    WITH_OUR_SEGMENTS
} condition;

/* For our context alone. UCX 1.13 knows some of these by shorter names, and warns about any that
 * no transport has read. */
static const struct {
    const char *name, *old_name, *value;
    condition when;
} context_settings[] = {
    {"WARN_INVALID_CONFIG", "WARN_INVALID_CONFIG", "n", ALWAYS},
    {"RCACHE_ENABLE", "RCACHE_ENABLE", "n", ALWAYS},
    {"IB_REG_METHODS", "REG_METHODS", "direct", WITH_NICS},
    /* connect() would block, with the transport's lock held. */
    {"TCP_CONN_NB", "CONN_NB", "y", ALWAYS},
    /* Without it, endpoints in peer mode may not use shared memory. */
    {"MM_ERROR_HANDLING", "MM_ERROR_HANDLING", "y", ALWAYS},
    /* These buffers are filled in at once, or pinned. */
    {"MM_RX_BUFS_GROW", "MM_RX_BUFS_GROW", "128", ALWAYS},
    {"IB_RX_QUEUE_LEN", "IB_RX_QUEUE_LEN", "256", WITH_NICS},
    {"IB_RX_BUFS_GROW", "IB_RX_BUFS_GROW", "128", WITH_NICS},
    {"IB_TX_BUFS_GROW", "IB_TX_BUFS_GROW", "64", WITH_NICS},
    /* With these, a packet is a short message, which goes from the caller's buffer to the socket.
     */
    {"TCP_TX_SEG_SIZE", "TX_SEG_SIZE", TCP_SEGMENT, WITH_OUR_SEGMENTS},
    {"TCP_RX_SEG_SIZE", "RX_SEG_SIZE", TCP_SEGMENT, WITH_OUR_SEGMENTS},
    {"ZCOPY_THRESH", "ZCOPY_THRESH", "inf", WITHOUT_NICS},
    {"RNDV_THRESH", "RNDV_THRESH", "inf", WITHOUT_NICS},
    /* The link's socket does that job. UCX 1.13 would wire up over a UD lane that it adds for
     * this, and abort if the endpoint is closed meanwhile. */
    {"KEEPALIVE_INTERVAL", "KEEPALIVE_INTERVAL", "inf", ALWAYS},
    /* We never use those, and their lanes would cost sockets. */
    {"TCP_PUT_ENABLE", "PUT_ENABLE", "n", ALWAYS},
    /* In peer mode, srd gets no lane for reads while UCX's own rendezvous is on. */
    {"RNDV_THRESH", "RNDV_THRESH", "inf", WITH_EFA},
};

ucx_functions rt_ucp;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these five */
static bool loaded, inherited;
static unsigned holders;
static ucx_context shared;
static __typeof__(ucs_status_string) *status_string;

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
    loaded = true;
    return RT_OK;
}

static void configure(ucp_config_t *config) {
    unsigned major, minor, release;
    rt_ucp.get_version(&major, &minor, &release);
    bool has_nics = access("/dev/infiniband", F_OK) == 0;
    bool sets_segments = !getenv("UCX_TCP_TX_SEG_SIZE") && !getenv("UCX_TCP_RX_SEG_SIZE");
    const bool applies[] = {[ALWAYS] = true,
                            [WITH_NICS] = has_nics,
                            [WITHOUT_NICS] = !has_nics,
                            [WITH_EFA] = rt_ucx_host_has_efa(UCX_SYSFS),
                            [WITH_OUR_SEGMENTS] = sets_segments};
    shared.tcp_packet_bytes = sets_segments ? TCP_PACKET_BYTES : 0;
    shared.avoids_wireup = major == 1 && minor == OLDEST_MINOR && sets_segments && !has_nics &&
                           !getenv("UCX_ZCOPY_THRESH") && !getenv("UCX_RNDV_THRESH") &&
                           !getenv("UCX_PROTO_ENABLE");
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

/* UCX tells what it has chosen only in text. Without an endpoint, that is about the context. */
static char *describe(ucp_ep_h ep) {
    char *text = NULL;
    size_t bytes;
    FILE *stream = open_memstream(&text, &bytes);
    if (!stream)
        return NULL;
    if (ep)
        rt_ucp.ep_print_info(ep, stream);
    else
        rt_ucp.context_print_info(shared.handle, stream);
    fclose(stream);
    return text;
}

ucx_lanes rt_ucx_lanes_of(ucp_ep_h ep) {
    char *text = describe(ep);
    ucx_lanes lanes = text ? rt_ucx_parse_lanes(text) : (ucx_lanes){0};
    free(text);
    return lanes;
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
        status = rt_ucp.init_version(1, OLDEST_MINOR, &parameters, config, &shared.handle);
        rt_ucp.config_release(config);
    }
    if (status != UCS_OK)
        return rt_fail(RT_NOT_SUPPORTED, "cannot start UCX (%s): check UCX_TLS and UCX_NET_DEVICES",
                       rt_ucx_explain(status));
    char *text = describe(NULL);
    if (!text) {
        rt_ucp.cleanup(shared.handle);
        return rt_fail(RT_OUT_OF_MEMORY, "no memory to start UCX");
    }
    shared.has = rt_ucx_parse_transports(text);
    shared.avoids_wireup &=
        !shared.has.gpus; /* with which UCX may send nothing as a short message */
    free(text);
    return RT_OK;
}

rt_status rt_ucx_context_hold(const ucx_context **context) {
    pthread_mutex_lock(&lock);
    rt_status status = check_with_lock();
    if (status == RT_OK && !loaded)
        status = load();
    if (status == RT_OK && holders++ == 0 && (status = make_context()) != RT_OK)
        holders = 0;
    *context = status == RT_OK ? &shared : NULL;
    pthread_mutex_unlock(&lock);
    return status;
}

void rt_ucx_context_release(void) {
    pthread_mutex_lock(&lock);
    if (holders == 1) {
        rt_ucx_unmap_all();
        rt_ucp.cleanup(shared.handle);
    }
    holders--;
    pthread_mutex_unlock(&lock);
}
