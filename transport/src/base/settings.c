#include <rt/settings.h>

#include "base/log.h"

#include <locale.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "MESHCOMMS_"
#define MAX_NAME 64

typedef struct choice {
    const char *word;
    int value;
} choice;

typedef struct row {
    rt_setting setting;
    rt_status (*parse)(const struct row *row, const char *text, void *field);
    size_t offset;
    const choice *choices;
} row;

/* tolower would follow the locale, in which I need not be the capital of i. */
static char lower(char letter) {
    return (char)(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
}

static bool is_word(const char *text, const char *word) {
    for (; *word; text++, word++)
        if (lower(*text) != *word)
            return false;
    return *text == '\0';
}

static rt_status refuse(const row *entry, const char *text, const char *allowed) {
    return rt_fail(RT_INVALID_ARGUMENT, "%s is \"%.64s\", but must be %s", entry->setting.name,
                   text, allowed);
}

static rt_status parse_choice(const row *entry, const char *text, void *field) {
    for (const choice *option = entry->choices; option->word; option++) {
        if (is_word(text, option->word)) {
            *(int *)field = option->value;
            return RT_OK;
        }
    }
    char allowed[128] = "one of";
    for (const choice *option = entry->choices; option->word; option++) {
        size_t used = strlen(allowed);
        snprintf(allowed + used, sizeof allowed - used, " %s%s", option->word,
                 option[1].word ? "," : "");
    }
    return refuse(entry, text, allowed);
}

static rt_status parse_seconds(const row *entry, const char *text, void *field) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory to parse %s", entry->setting.name);
    char *end;
    double seconds = strtod_l(text, &end, plain);
    freelocale(plain);
    if (*end != '\0' || !(seconds > 0))
        return refuse(entry, text, "a positive number of seconds, or inf");
    *(double *)field = seconds;
    return RT_OK;
}

/* The row's choices are the least and the greatest number; the least may also go by its word. */
static rt_status parse_range(const row *entry, const char *text, void *field) {
    const choice *least = &entry->choices[0], *most = &entry->choices[1];
    char *end;
    long number = strtol(text, &end, text[0] == '0' && lower(text[1]) == 'x' ? 16 : 10);
    if (is_word(text, least->word)) {
        number = least->value;
    } else if (*end != '\0' || number < 0 || number < least->value || number > most->value) {
        char allowed[64];
        if (is_word("auto", least->word))
            snprintf(allowed, sizeof allowed, "auto, or a whole number up to %s", most->word);
        else
            snprintf(allowed, sizeof allowed, "a whole number from %s to %s", least->word,
                     most->word);
        return refuse(entry, text, allowed);
    }
    *(int *)field = (int)number;
    return RT_OK;
}

static rt_status copy_text(const row *entry, const char *text, void *field, size_t capacity) {
    size_t length = strlen(text);
    if (length >= capacity)
        return rt_fail(RT_INVALID_ARGUMENT, "%s has %zu characters, but may have at most %zu",
                       entry->setting.name, length, capacity - 1);
    memcpy(field, text, length + 1);
    return RT_OK;
}

static rt_status parse_text(const row *entry, const char *text, void *field) {
    return copy_text(entry, text, field, RT_SETTING_TEXT);
}

/* A choice whose words only comms knows. */
static rt_status parse_word(const row *entry, const char *text, void *field) {
    rt_status status = parse_text(entry, text, field);
    for (char *letter = field; *letter; letter++)
        *letter = lower(*letter);
    return status;
}

static rt_status parse_path(const row *entry, const char *text, void *field) {
    return copy_text(entry, text, field, RT_SETTING_PATH);
}

/* The providers, in the order of their bits. */
static const choice transports[] = {{"auto", 0},
                                    {"shm", RT_PROVIDER_SHM},
                                    {"tcp", RT_PROVIDER_TCP},
                                    {"verbs", RT_PROVIDER_VERBS},
                                    {"ucx", RT_PROVIDER_UCX},
                                    {0}};
static const choice levels[] = {{"off", RT_LOG_OFF},     {"error", RT_LOG_ERROR},
                                {"warn", RT_LOG_WARN},   {"info", RT_LOG_INFO},
                                {"debug", RT_LOG_DEBUG}, {0}};
static const choice instruction_sets[] = {{"auto", RT_ISA_AUTO},
                                          {"portable", RT_ISA_PORTABLE},
                                          {"avx2", RT_ISA_AVX2},
                                          {"avx512", RT_ISA_AVX512},
                                          {0}};
static const choice switches[] = {
    {"auto", RT_SWITCH_AUTO}, {"on", RT_SWITCH_ON}, {"off", RT_SWITCH_OFF}, {0}};
static const choice on_or_off[] = {
    {"on", RT_SWITCH_ON}, {"off", RT_SWITCH_OFF}, {"1", RT_SWITCH_ON}, {"0", RT_SWITCH_OFF}, {0}};
static const choice signals[] = {
    {"usr1", SIGUSR1}, {"usr2", SIGUSR2}, {"quit", SIGQUIT}, {"off", 0}, {0}};
static const choice socket_counts[] = {{"auto", 0}, {"16", 16}};
static const choice replica_counts[] = {{"auto", 0}, {"16384", 16384}};
static const choice gid_indices[] = {{"auto", -1}, {"255", 255}};
static const choice partition_keys[] = {{"auto", -1}, {"0xffff", 0xffff}};
static const choice queue_pair_counts[] = {{"1", 1}, {"4", 4}};
static const choice traffic_classes[] = {{"0", 0}, {"255", 255}};
static const choice service_levels[] = {{"0", 0}, {"15", 15}};

static const row table[] = {
    {{PREFIX "TRANSPORT", "auto",
      "Forces a path, even within a host: shm, tcp, verbs or ucx. auto takes the best one"},
     parse_choice,
     offsetof(rt_settings, transport),
     transports},
    {{PREFIX "TIMEOUT", "600", "Seconds that a call may wait for its peers, or inf"},
     parse_seconds,
     offsetof(rt_settings, timeout),
     NULL},
    {{PREFIX "LOG", "warn", "What is logged: off, error, warn, info or debug"},
     parse_choice,
     offsetof(rt_settings, log),
     levels},
    {{PREFIX "ISA", "auto", "Instruction set of the reductions: auto, portable, avx2 or avx512"},
     parse_choice,
     offsetof(rt_settings, isa),
     instruction_sets},
    {{PREFIX "ALGO", "auto",
      "Forces an algorithm across hosts, for the calls that it can run: tree, halving, direct, "
      "slices, ring, pat, rotation, packed, pairwise, bruck or binomial. All give the same bits"},
     parse_word,
     offsetof(rt_settings, algorithm),
     NULL},
    {{PREFIX "SINGLE_COPY", "auto",
      "Copies straight between processes' private memory: auto (where it is faster), on (wherever "
      "possible) or off"},
     parse_choice,
     offsetof(rt_settings, single_copy),
     switches},
    {{PREFIX "HUGE_PAGES", "auto",
      "Huge pages for the library's buffers: auto (where available), on (warns where not) or off"},
     parse_choice,
     offsetof(rt_settings, huge_pages),
     switches},
    {{PREFIX "DELTAS", "auto",
      "Whether a pull of weights reads only what has changed: auto (where that is faster), on or "
      "off"},
     parse_choice,
     offsetof(rt_settings, deltas),
     switches},
    {{PREFIX "SOCKET_IFNAME", "",
      "Network interfaces to use: prefixes (eth,ib), exact names (=eth0), or all but some "
      "(^lo,docker). By default, loopback and container bridges are a last resort"},
     parse_text,
     offsetof(rt_settings, socket_ifname),
     NULL},
    {{PREFIX "TCP_SOCKETS", "auto",
      "Sockets over which a busy tcp connection is striped, up to 16. auto: 16 on EC2 and 4 on "
      "Google Cloud, which cap each flow, and 1 elsewhere"},
     parse_range,
     offsetof(rt_settings, tcp_sockets),
     socket_counts},
    {{PREFIX "LINK_TIMEOUT", "30",
      "Seconds that a peer's host may leave a socket unanswered before it counts as lost, or inf"},
     parse_seconds,
     offsetof(rt_settings, link_timeout),
     NULL},
    {{PREFIX "JOB_ID", "", "Keeps the jobs of one host apart; meshcomms-run sets it"},
     parse_text,
     offsetof(rt_settings, job_id),
     NULL},
    {{PREFIX "HOST_ID", "",
      "Ranks with different values count as different hosts, and so exchange messages, if possible "
      "over shm"},
     parse_text,
     offsetof(rt_settings, host_id),
     NULL},
    {{PREFIX "VERBS_DEVICES", "",
      "RDMA NICs to use: prefixes (mlx5), exact names or ports (=mlx5_0,mlx5_1:2), or all but "
      "some (^rxe). By default, every active port"},
     parse_text,
     offsetof(rt_settings, verbs_devices),
     NULL},
    {{PREFIX "VERBS_GID_INDEX", "auto",
      "The GID to use on every NIC. auto chooses for each: RoCE v2 first, and IPv4 before IPv6"},
     parse_range,
     offsetof(rt_settings, verbs_gid_index),
     gid_indices},
    {{PREFIX "VERBS_PKEY", "auto",
      "The InfiniBand partition key, such as 0x8001. auto takes each port's first"},
     parse_range,
     offsetof(rt_settings, verbs_pkey),
     partition_keys},
    {{PREFIX "VERBS_QUEUE_PAIRS", "2",
      "Queue pairs that a busy connection opens on each NIC: 1 to 4"},
     parse_range,
     offsetof(rt_settings, verbs_queue_pairs),
     queue_pair_counts},
    {{PREFIX "VERBS_RETRY_TIME", "2",
      "Seconds that a NIC may resend in vain before its transfers move to another"},
     parse_seconds,
     offsetof(rt_settings, verbs_retry_time),
     NULL},
    {{PREFIX "VERBS_TRAFFIC_CLASS", "0", "The traffic class of RoCE packets: 4 * DSCP + ECN bits"},
     parse_range,
     offsetof(rt_settings, verbs_traffic_class),
     traffic_classes},
    {{PREFIX "VERBS_SERVICE_LEVEL", "0", "The InfiniBand service level: 0 to 15"},
     parse_range,
     offsetof(rt_settings, verbs_service_level),
     service_levels},
    {{PREFIX "JOB_SECRET", "",
      "Only processes that know this text can join a communicator, or read its addresses in any "
      "store"},
     parse_text,
     offsetof(rt_settings, job_secret),
     NULL},
    {{PREFIX "STORE_PORT", "",
      "The built-in store's TCP port in a job that spans hosts, in place of MASTER_PORT or of one "
      "derived from the job"},
     parse_text,
     offsetof(rt_settings, store_port),
     NULL},
    {{PREFIX "ADDRESS_REPLICAS", "auto",
      "How many ranks hold every rank's address, for the others to look up. auto: 32, and 4 more "
      "for each doubling past 256 ranks. Rank 0's value counts"},
     parse_range,
     offsetof(rt_settings, address_replicas),
     replica_counts},
    {{PREFIX "TRACE_DIR", "",
      "The folder for the flight recorder's dumps, which are then written on errors and signals"},
     parse_path,
     offsetof(rt_settings, trace_dir),
     NULL},
    {{PREFIX "TRACE_SIGNAL", "usr1",
      "The signal that asks for dumps, if their folder is set: usr1, usr2, quit or off"},
     parse_choice,
     offsetof(rt_settings, trace_signal),
     signals},
    {{PREFIX "CHECK_NAN", "off", "Whether a NaN in a call's input fails the call: on or off"},
     parse_choice,
     offsetof(rt_settings, check_nan),
     on_or_off},
    {{PREFIX "REPLACE_GLOO", "off",
      "Whether PyTorch groups that ask for gloo get meshcomms: on or off"},
     parse_choice,
     offsetof(rt_settings, replace_gloo),
     on_or_off},
    {{PREFIX "NCCL_LIBRARY", "",
      "The file of the NCCL to use. By default, the one that the process has, pip's, or the "
      "system's"},
     parse_path,
     offsetof(rt_settings, nccl_library),
     NULL},
    {{PREFIX "CUDA_LIBRARY", "",
      "The file of the CUDA runtime to use. By default, the one that the process has, pip's, or "
      "the system's"},
     parse_path,
     offsetof(rt_settings, cuda_library),
     NULL},
};

#define ROWS (sizeof table / sizeof *table)

const rt_setting *rt_setting_at(size_t index) {
    return index < ROWS ? &table[index].setting : NULL;
}

static size_t edit_distance(const char *name, size_t length, const char *known) {
    size_t costs[MAX_NAME + 1];
    for (size_t i = 0; i <= length; i++)
        costs[i] = i;
    for (; *known; known++) {
        size_t diagonal = costs[0]++;
        for (size_t i = 1; i <= length; i++) {
            size_t replace = diagonal + (name[i - 1] != *known);
            size_t skip = (costs[i] < costs[i - 1] ? costs[i] : costs[i - 1]) + 1;
            diagonal = costs[i];
            costs[i] = replace < skip ? replace : skip;
        }
    }
    return costs[length];
}

static bool is_first_sight(const char *name, size_t length) {
    static _Atomic uint64_t seen[64];
    uint64_t hash = 1;
    for (size_t i = 0; i < length; i++)
        hash = (hash * 0x100000001b3 + (unsigned char)name[i]) | (uint64_t)1 << 63;
    for (size_t i = 0; i < sizeof seen / sizeof *seen; i++) {
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&seen[i], &found, hash))
            return true;
        if (found == hash)
            break;
    }
    return false;
}

static void warn_if_unknown(const char *name, size_t length) {
    for (size_t i = 0; i < ROWS; i++)
        if (strncmp(name, table[i].setting.name, length) == 0 && !table[i].setting.name[length])
            return;
    if (!is_first_sight(name, length))
        return;
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < ROWS; i++) {
        size_t distance =
            edit_distance(name, length < MAX_NAME ? length : MAX_NAME, table[i].setting.name);
        if (distance < least) {
            least = distance;
            nearest = table[i].setting.name;
        }
    }
    rt_log(RT_LOG_WARN, "%.*s is not a setting, and is ignored: did you mean %s?", (int)length,
           name, nearest);
}

rt_status rt_settings_load(rt_settings *settings) {
    memset(settings, 0, sizeof *settings);
    for (const row *entry = table; entry < table + ROWS; entry++) {
        const char *text = getenv(entry->setting.name);
        rt_status status = entry->parse(entry, text && *text ? text : entry->setting.default_value,
                                        (char *)settings + entry->offset);
        if (status != RT_OK)
            return status;
    }
    rt_log_set_level((rt_log_level)settings->log);
    for (char **variable = environ; variable && *variable; variable++)
        if (strncmp(*variable, PREFIX, strlen(PREFIX)) == 0)
            warn_if_unknown(*variable, strcspn(*variable, "="));
    return RT_OK;
}

rt_provider rt_provider_at(size_t index) {
    size_t count = sizeof transports / sizeof *transports - 2;
    return (rt_provider)(index < count ? transports[1 + index].value : 0);
}

const char *rt_provider_name(rt_provider provider) {
    for (size_t i = 0; rt_provider_at(i); i++)
        if (rt_provider_at(i) == provider)
            return transports[1 + i].word;
    return "unknown";
}
