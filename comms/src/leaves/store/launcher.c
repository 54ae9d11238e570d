#include "leaves/store/launcher.h"

#include "leaves/store/address.h"
#include "leaves/util/hash.h"

#include <meshcomms/launcher.h>

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Below the ports that the kernel hands out, and below torchrun's defaults. */
#define FIRST_DERIVED_PORT 20000
#define DERIVED_PORTS 9000

typedef enum launcher_kind {
    PLAIN, /* also torchrun and meshcomms-run */
    OPEN_MPI,
    MVAPICH,
    HYDRA,
    FLUX,
    SLURM,
    PALS,
    PMI, /* Flux, Slurm and PALS may set these variables beside their own */
    HYDRA_PORT,
    PMIX,
    KUBERNETES,
    LAUNCHERS
} launcher_kind;

typedef struct launcher {
    const char *rank, *size; /* without a size, WORLD_SIZE has to give it */
    const char *spread;      /* counts this host's processes, unless `is_scheduler` */
    const char *job[2];      /* together they identify the job; otherwise MASTER_PORT must */
    const char *host_job;    /* also identifies it, but may differ between its hosts */
    const char *secret;      /* random, and the same throughout the job */
    bool is_scheduler;       /* other launchers run inside its jobs, and `spread` counts hosts */
} launcher;

/* The innermost first: torchrun may run under mpirun, and mpirun under srun. */
static const launcher launchers[LAUNCHERS] = {
    [PLAIN] = {.rank = "RANK",
               .size = "WORLD_SIZE",
               .spread = "LOCAL_WORLD_SIZE",
               .job = {"MASTER_PORT", "TORCHELASTIC_RUN_ID"},
               .host_job = "TORCHELASTIC_RESTART_COUNT"},
    [OPEN_MPI] = {.rank = "OMPI_COMM_WORLD_RANK",
                  .size = "OMPI_COMM_WORLD_SIZE",
                  .spread = "OMPI_COMM_WORLD_LOCAL_SIZE",
                  .job = {"PMIX_NAMESPACE"},
                  .host_job = "PMIX_SERVER_TMPDIR",
                  .secret = "OMPI_MCA_orte_precondition_transports"},
    [MVAPICH] = {.rank = "MV2_COMM_WORLD_RANK",
                 .size = "MV2_COMM_WORLD_SIZE",
                 .spread = "MV2_COMM_WORLD_LOCAL_SIZE"},
    [HYDRA] = {.rank = "PMI_RANK", .size = "PMI_SIZE", .spread = "MPI_LOCALNRANKS"},
    [FLUX] = {.rank = "FLUX_TASK_RANK",
              .size = "FLUX_JOB_SIZE",
              .spread = "FLUX_JOB_NNODES",
              .job = {"FLUX_JOB_ID"},
              .host_job = "FLUX_URI",
              .secret = "PMI_SHARED_SECRET",
              .is_scheduler = true},
    [SLURM] = {.rank = "SLURM_PROCID",
               .size = "SLURM_STEP_NUM_TASKS",
               .spread = "SLURM_STEP_NUM_NODES",
               .job = {"SLURM_JOB_ID", "SLURM_STEP_ID"},
               .secret = "PMI_SHARED_SECRET",
               .is_scheduler = true},
    [PALS] = {.rank = "PALS_RANKID",
              .size = "PMI_SIZE",
              .spread = "PALS_LOCAL_SIZE",
              .job = {"PALS_APID"},
              .secret = "PMI_SHARED_SECRET"},
    [PMI] = {.rank = "PMI_RANK", .size = "PMI_SIZE", .secret = "PMI_SHARED_SECRET"},
    [HYDRA_PORT] = {.rank = "PMI_ID", .spread = "MPI_LOCALNRANKS", .job = {"PMI_PORT"}},
    [PMIX] = {.rank = "PMIX_RANK", .job = {"PMIX_NAMESPACE"}},
    [KUBERNETES] = {.rank = "JOB_COMPLETION_INDEX", .is_scheduler = true},
};

/* torchcomms' names for RANK and WORLD_SIZE. */
static const launcher torchcomms = {.rank = "TORCHCOMM_RANK", .size = "TORCHCOMM_SIZE"};

typedef enum spread {
    UNKNOWN,
    ONE_HOST,
    MANY_HOSTS
} spread;

/* Job scripts often export a variable that is empty. */
static const char *value_of(const char *name) {
    const char *value = name ? getenv(name) : NULL;
    return value && *value ? value : NULL;
}

static bool has_value(const char *name, const char *wanted) {
    const char *value = value_of(name);
    return value && strcmp(value, wanted) == 0;
}

static bool is_set_but_not_to(const char *name, const char *value) {
    return value_of(name) && !has_value(name, value);
}

/* `limit` says where `most` comes from. */
static mc_status parse_number(const char *name, const char *text, long least, long most,
                              const char *limit, int *number) {
    char *end;
    errno = 0;
    long value = strtol(text, &end, 10);
    if (errno || end == text || *end || value < least || value > most)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "%s is \"%.40s\", but must be a whole number from %ld to %ld%s", name, text,
                       least, most, limit);
    *number = (int)value;
    return MC_OK;
}

static mc_status read_place(const launcher *by, mc_launch *launch) {
    const char *rank = value_of(by->rank), *size = value_of(by->size);
    if (!rank || !size)
        return mc_fail(MC_INVALID_ARGUMENT, "%s is set, but %s is not", rank ? by->rank : by->size,
                       rank ? by->size : by->rank);
    mc_status status = parse_number(by->size, size, 1, MC_MAX_RANKS, "", &launch->processes);
    if (status != MC_OK)
        return status;
    return parse_number(by->rank, rank, 0, launch->processes - 1,
                        mc_format(", below %s", by->size).text, &launch->process);
}

/* Whether the launcher started this process, as opposed to another that sets the same variables. */
static bool has_started_us(launcher_kind kind) {
    const launcher *by = &launchers[kind];
    switch (kind) {
    case HYDRA:
        return value_of(by->size) && value_of(by->spread);
    case SLURM: /* a batch script has rank 0, but is no task of a job step */
        return value_of(by->size) || is_set_but_not_to(by->rank, "0");
    case PALS:
        return value_of(by->rank);
    case PMIX: /* MPI_Init sets this rank in a process that no launcher started */
        return value_of(by->rank) && !has_value("OMPI_MCA_ess", "singleton");
    default:
        return value_of(by->rank) || value_of(by->size);
    }
}

/* One that gives a size comes before any that does not. LAUNCHERS if there is none. */
static launcher_kind find_outer_launcher(void) {
    launcher_kind unsized = LAUNCHERS;
    for (launcher_kind kind = PLAIN + 1; kind < LAUNCHERS; kind++) {
        if (!has_started_us(kind))
            continue;
        if (value_of(launchers[kind].size))
            return kind;
        if (unsized == LAUNCHERS)
            unsized = kind;
    }
    return unsized;
}

/* The variable by which the launcher shows that it started several processes, or NULL. */
static const char *sign_of_several(launcher_kind kind) {
    const launcher *by = &launchers[kind];
    if (!has_started_us(kind))
        return NULL;
    if (is_set_but_not_to(by->size, "1"))
        return by->size;
    if (is_set_but_not_to(by->rank, "0"))
        return by->rank;
    return is_set_but_not_to(by->spread, "1") ? by->spread : NULL;
}

static mc_status refuse_contradiction(const char *size, int processes, const char *sign) {
    return mc_fail(MC_INVALID_ARGUMENT,
                   "%s is %d, but %s is %.40s: unset the variables that are left over from another "
                   "launcher, or if these are several jobs, give each its own MESHCOMMS_JOB_ID",
                   size, processes, sign, value_of(sign));
}

/* `by` gave a size of 1: checks that no other launcher contradicts that. A scheduler's larger job
 * does not, since launchers run inside it. But of two other launchers, nothing says which started
 * the other, and variables that a script has set may be left over. */
static mc_status check_alone(const launcher *by, bool is_from_script) {
    for (launcher_kind kind = PLAIN + 1; kind < LAUNCHERS; kind++) {
        const char *sign = sign_of_several(kind);
        bool is_schedulers =
            launchers[kind].is_scheduler ||
            (kind >= PALS && kind <= PMIX && (sign_of_several(SLURM) || sign_of_several(FLUX)));
        if (sign && (is_from_script || !is_schedulers))
            return refuse_contradiction(by->size, 1, sign);
    }
    return MC_OK;
}

/* The variables that a script or torchrun sets, under either of their names. */
static mc_status choose_plain_names(launcher *plain) {
    *plain = launchers[PLAIN];
    const char *size = value_of(torchcomms.size);
    if (size && is_set_but_not_to(plain->size, size))
        return mc_fail(MC_INVALID_ARGUMENT,
                       "TORCHCOMM_SIZE is %.40s, but WORLD_SIZE is %.40s: unset one, or for a part "
                       "of a job, pass a store",
                       size, value_of(plain->size));
    if (size)
        plain->size = torchcomms.size;
    if (value_of(torchcomms.rank))
        plain->rank = torchcomms.rank;
    return MC_OK;
}

/* The outer launcher gives a rank, but no size. */
static mc_status read_unsized(launcher *plain, mc_launch *launch, launcher_kind *kind) {
    const char *rank = launchers[*kind].rank;
    if (!value_of(plain->size))
        return mc_fail(MC_INVALID_ARGUMENT,
                       "%s is set, but the launcher does not say how many processes it started: "
                       "set WORLD_SIZE to their number (if each is a job of its own, set RANK=0, "
                       "WORLD_SIZE=1 and a MESHCOMMS_JOB_ID)",
                       rank);
    if (value_of(plain->rank))
        *kind = PLAIN;
    else
        plain->rank = rank;
    return read_place(plain, launch);
}

/* A script may copy the launcher's variables, or start several ranks in each of its tasks. */
static mc_status read_copied(launcher *plain, mc_launch *launch, launcher_kind *kind) {
    const launcher *by = &launchers[*kind];
    mc_launch outer = {0};
    if (read_place(by, &outer) == MC_OK) {
        launcher copied = *plain;
        copied.rank = value_of(plain->rank) ? plain->rank : by->rank;
        mc_status status = read_place(&copied, launch);
        if (status == MC_OK && launch->processes == outer.processes)
            return MC_OK;
        if (status == MC_OK && launch->processes < outer.processes)
            return refuse_contradiction(plain->size, launch->processes, by->size);
    }
    *kind = PLAIN;
    return read_place(plain, launch);
}

/* Reads the rank and the size, and finds the launcher that knows most about the job; LAUNCHERS if
 * none. */
static mc_status find_launcher(const rt_settings *settings, mc_launch *launch,
                               launcher_kind *kind) {
    launcher plain;
    *kind = find_outer_launcher();
    mc_status status = choose_plain_names(&plain);
    bool has_plain = value_of(plain.rank) || value_of(plain.size);
    if (status != MC_OK || (*kind == LAUNCHERS && !has_plain))
        return status;
    bool has_own_launcher = value_of(plain.rank) && (value_of(plain.spread) || settings->job_id[0]);
    if (*kind == LAUNCHERS || has_own_launcher) {
        *kind = PLAIN;
        return read_place(&plain, launch);
    }
    const launcher *outer = &launchers[*kind];
    status = !value_of(outer->size) ? read_unsized(&plain, launch, kind)
             : has_plain            ? read_copied(&plain, launch, kind)
                                    : read_place(outer, launch);
    if (status != MC_OK || launch->processes > 1 || settings->job_id[0])
        return status;
    return check_alone(has_plain ? &plain : outer, !value_of(outer->size));
}

static mc_status read_spread(launcher_kind kind, int processes, spread *shown) {
    const launcher *by = &launchers[kind];
    const char *text = value_of(by->spread);
    *shown = kind == KUBERNETES ? MANY_HOSTS : UNKNOWN; /* each pod has its own network */
    if (!text)
        return MC_OK;
    int count = 0;
    mc_status status = parse_number(by->spread, text, 1, processes,
                                    mc_format(", at most %s", by->size).text, &count);
    *shown = count == (by->is_scheduler ? 1 : processes) ? ONE_HOST : MANY_HOSTS;
    return status;
}

static mc_status read_master_address(const char *text, mc_launch *launch) {
    size_t length = strlen(text);
    bool has_brackets = length > 2 && text[0] == '[' && text[length - 1] == ']';
    const char *colon = strchr(text, ':');
    bool has_port = !has_brackets && colon && (text[0] == '[' || !strchr(colon + 1, ':'));
    if (length >= sizeof launch->host || has_port || strpbrk(text, " \t\n,/"))
        return mc_fail(MC_INVALID_ARGUMENT,
                       "MASTER_ADDR is \"%.64s\", but must be one host name or IP address, without "
                       "a port (that goes in MASTER_PORT)",
                       text);
    memcpy(launch->host, text + has_brackets, length - (has_brackets ? 2 : 0));
    launch->host_variable = "MASTER_ADDR";
    return MC_OK;
}

/* Only `srun --distribution=arbitrary` can put rank 0 on another node than the first. The tasks of
 * those two nodes can tell whether it has. Any others cannot, and would wait in vain. */
static mc_status check_first_node(const mc_launch *launch) {
    const char *node = value_of("SLURMD_NODENAME"), *tasks = value_of("SLURM_GTIDS");
    bool knows_node = node || value_of("SLURM_NODEID");
    bool is_first = node ? strcmp(node, launch->host) == 0 : has_value("SLURM_NODEID", "0");
    bool has_rank_zero = launch->process == 0 || (tasks && strtol(tasks, NULL, 10) == 0);
    bool is_elsewhere = knows_node && (is_first ? tasks && !has_rank_zero : has_rank_zero);
    bool cannot_tell =
        has_value("SLURM_DISTRIBUTION", "arbitrary") && !has_value(launchers[SLURM].spread, "2");
    if (!is_elsewhere && !cannot_tell)
        return MC_OK;
    return mc_fail(MC_INVALID_ARGUMENT,
                   "rank 0 %s on %s, the first node of SLURM_STEP_NODELIST: set MASTER_ADDR to the "
                   "address of rank 0's host",
                   is_elsewhere ? "is not" : "of an arbitrary distribution need not be",
                   launch->host);
}

/* Leaves the host empty if the job is on this one. */
static mc_status find_host(launcher_kind kind, spread shown, mc_launch *launch) {
    const launcher *by = &launchers[kind];
    const char *address = value_of("MASTER_ADDR"), *sign = by->spread ? by->spread : by->rank;
    const char *nodes = kind == SLURM ? value_of("SLURM_STEP_NODELIST") : NULL;
    if (kind == PMIX && !address)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "PMIX_RANK is set, but the launcher does not say where rank 0 is: set "
                       "MASTER_ADDR to the address of its host, or on one host to localhost");
    if (shown == ONE_HOST || (shown == UNKNOWN && !address))
        return MC_OK;
    if (!address && nodes) {
        launch->host_variable = "SLURM_STEP_NODELIST";
        if (mc_slurm_first_host(nodes, launch->host))
            return check_first_node(launch);
        return mc_fail(MC_INVALID_ARGUMENT,
                       "SLURM_STEP_NODELIST is \"%.64s\", which is not a list of hosts: set "
                       "MASTER_ADDR to the address of rank 0's host",
                       nodes);
    }
    if (!address)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "%s shows that the job spans hosts, but MASTER_ADDR is not set: set it to "
                       "the address of rank 0's host",
                       sign);
    mc_status status = read_master_address(address, launch);
    if (status != MC_OK || !mc_names_loopback(launch->host))
        return status;
    /* LOCAL_WORLD_SIZE does not prove that there are several hosts: several torchruns may share
     * one. */
    if (shown == MANY_HOSTS && kind != PLAIN)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "%s shows that the job spans hosts, but MASTER_ADDR is \"%.64s\": set it to "
                       "an address at which the others reach rank 0's host",
                       sign, address);
    launch->host[0] = '\0';
    launch->assumes_one_host = true;
    return MC_OK;
}

static uint64_t hash_variable(uint64_t hash, const char *name) {
    const char *value = value_of(name);
    return mc_hash_text(hash, value ? value : "");
}

static mc_status identify_job(launcher_kind kind, spread shown, const rt_settings *settings,
                              mc_launch *launch) {
    const launcher *by = &launchers[kind];
    if (!by->job[0] || (!value_of(by->job[0]) && value_of(launchers[PLAIN].job[0])))
        by = &launchers[PLAIN];
    launch->job = mc_hash_text(MC_HASH_START, settings->job_id);
    if (settings->job_id[0])
        return MC_OK;
    if (kind == HYDRA || (kind == PMI && !value_of("MASTER_PORT"))) {
        launch->job = mc_hash_text(launch->job, mc_hydra_job(!launch->host[0]).text);
        return MC_OK;
    }
    /* Across hosts the address of rank 0 is enough, since only one job can listen there. */
    if (!value_of(by->job[0]) && !launch->host[0] && !settings->store_port[0])
        return mc_fail(MC_INVALID_ARGUMENT,
                       "%s is set, but neither MESHCOMMS_JOB_ID nor %s is: set one to the same "
                       "value in every rank, so that they can find each other",
                       value_of(launchers[kind].size) ? launchers[kind].size : "WORLD_SIZE",
                       by->job[0]);
    launch->job = hash_variable(hash_variable(launch->job, by->job[0]), by->job[1]);
    launch->job = mc_hash_text(launch->job, settings->store_port);
    if (shown == ONE_HOST)
        launch->job = hash_variable(launch->job, by->host_job);
    return MC_OK;
}

static mc_status choose_ports(const rt_settings *settings, mc_launch *launch) {
    const char *text = settings->store_port[0] ? settings->store_port : NULL;
    launch->port_variable = "MESHCOMMS_STORE_PORT";
    /* torchrun's own store holds MASTER_PORT. */
    if (!text && !value_of("TORCHELASTIC_RUN_ID") && (text = value_of("MASTER_PORT")))
        launch->port_variable = "MASTER_PORT";
    int first = FIRST_DERIVED_PORT + (int)((launch->job >> 16) % DERIVED_PORTS);
    mc_status status =
        text ? parse_number(launch->port_variable, text, 1, UINT16_MAX, "", &first) : MC_OK;
    bool needs_port = launch->host[0] || launch->assumes_one_host;
    launch->port_count = !needs_port ? 0 : text ? 1 : MC_MAX_STORE_PORTS;
    for (int i = 0; i < launch->port_count; i++)
        launch->ports[i] = (uint16_t)(first + i);
    return status;
}

static mc_status locate_store(launcher_kind kind, const rt_settings *settings, mc_launch *launch) {
    spread shown;
    mc_status status = read_spread(kind, launch->processes, &shown);
    if (status == MC_OK)
        status = find_host(kind, shown, launch);
    if (status == MC_OK)
        status = identify_job(kind, shown, settings, launch);
    /* A job that has a name and one host has no use for a port, whatever it has inherited. */
    if (status == MC_OK && (launch->host[0] || (kind == PLAIN && !settings->job_id[0])))
        status = choose_ports(settings, launch);
    else if (status == MC_OK && launch->assumes_one_host && choose_ports(settings, launch) != MC_OK)
        launch->port_count = 0;
    /* The local socket admits only this user, so one host needs no secret. */
    const char *secret = value_of(launchers[kind].secret);
    if (secret && launch->host[0] && !launch->secret[0]) {
        snprintf(launch->secret, sizeof launch->secret, "%s", secret);
        launch->secret_variable = launchers[kind].secret;
    }
    return status;
}

mc_status mc_launch_from_env(const rt_settings *settings, mc_launch *launch) {
    *launch = (mc_launch){.process = 0, .processes = 1};
    memcpy(launch->secret, settings->job_secret, sizeof launch->secret);
    launcher_kind kind;
    mc_status status = find_launcher(settings, launch, &kind);
    if (status == MC_OK)
        status = launch->processes > 1
                     ? locate_store(kind, settings, launch)
                     : mc_from_transport(rt_random(&launch->job, sizeof launch->job));
    /* The socket's name includes the address, since this host may also be rank 0 of another job
     * with the same name. */
    uint64_t place = mc_hash_text(launch->job, launch->host);
    if (launch->host[0])
        place = mc_hash_text(place, mc_launch_ports(launch).text);
    launch->socket = mc_format("meshcomms-store-%u-%016" PRIx64, (unsigned)geteuid(), place);
    return status;
}

mc_status mc_rank_from_env(int *rank, int *size) {
    if (!rank || !size)
        return mc_fail(MC_INVALID_ARGUMENT, "rank_from_env: rank or size is NULL");
    rt_settings settings;
    mc_launch launch = {0};
    launcher_kind kind = PLAIN;
    mc_status status = mc_from_transport(rt_settings_load(&settings));
    if (status == MC_OK)
        status = value_of(torchcomms.rank) && value_of(torchcomms.size)
                     ? read_place(&torchcomms, &launch)
                     : find_launcher(&settings, &launch, &kind);
    if (status != MC_OK)
        return status;
    if (kind == LAUNCHERS)
        return mc_fail(MC_NOT_FOUND, "no launcher has set a rank and a size");
    *rank = launch.process;
    *size = launch.processes;
    return MC_OK;
}

mc_strbuf mc_launch_ports(const mc_launch *launch) {
    if (launch->port_count > 1)
        return mc_format("ports %u-%u", launch->ports[0], launch->ports[launch->port_count - 1]);
    return mc_format("port %u", launch->ports[0]);
}
