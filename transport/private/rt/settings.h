/* Every MESHCOMMS_* setting, parsed from the one table in settings.c. */
#ifndef RT_SETTINGS_H
#define RT_SETTINGS_H

#include <rt/base.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum rt_isa {
    RT_ISA_AUTO,
    RT_ISA_PORTABLE,
    RT_ISA_AVX2,
    RT_ISA_AVX512
} rt_isa;

typedef enum rt_switch {
    RT_SWITCH_AUTO,
    RT_SWITCH_OFF,
    RT_SWITCH_ON
} rt_switch;

#define RT_MAX_PROVIDERS 8

#define RT_SETTING_TEXT 128
#define RT_SETTING_PATH 2048

typedef struct rt_settings {
    int transport;                /* MESHCOMMS_TRANSPORT: an rt_provider, or 0 for "auto" */
    double timeout;               /* MESHCOMMS_TIMEOUT, in seconds */
    int log;                      /* MESHCOMMS_LOG: an rt_log_level */
    int isa;                      /* MESHCOMMS_ISA: an rt_isa */
    int single_copy;              /* MESHCOMMS_SINGLE_COPY: an rt_switch, for process_vm_readv */
    int huge_pages;               /* MESHCOMMS_HUGE_PAGES: an rt_switch, for rt_alloc */
    int deltas;                   /* MESHCOMMS_DELTAS: an rt_switch, for weight sync */
    char job_id[RT_SETTING_TEXT]; /* MESHCOMMS_JOB_ID: keeps the jobs of one host apart */

    char algorithm[RT_SETTING_TEXT];  /* MESHCOMMS_ALGO, whose names comms knows */
    char host_id[RT_SETTING_TEXT];    /* MESHCOMMS_HOST_ID */
    char job_secret[RT_SETTING_TEXT]; /* MESHCOMMS_JOB_SECRET: never to be printed */
    char store_port[RT_SETTING_TEXT]; /* MESHCOMMS_STORE_PORT */
    int address_replicas;             /* MESHCOMMS_ADDRESS_REPLICAS, or 0 for "auto" */

    char socket_ifname[RT_SETTING_TEXT]; /* MESHCOMMS_SOCKET_IFNAME */
    int tcp_sockets;                     /* MESHCOMMS_TCP_SOCKETS, or 0 for "auto" */
    double link_timeout;                 /* MESHCOMMS_LINK_TIMEOUT, in seconds */

    char verbs_devices[RT_SETTING_TEXT]; /* MESHCOMMS_VERBS_DEVICES, and so on */
    int verbs_gid_index;                 /* -1 for "auto" */
    int verbs_pkey;                      /* likewise */
    int verbs_queue_pairs;
    int verbs_traffic_class;
    int verbs_service_level;
    double verbs_retry_time; /* in seconds */

    char trace_dir[RT_SETTING_PATH]; /* MESHCOMMS_TRACE_DIR */
    int trace_signal;                /* MESHCOMMS_TRACE_SIGNAL: its number, or 0 for "off" */
    int check_nan;                   /* MESHCOMMS_CHECK_NAN: an rt_switch */

    /* The Python package reads this by itself, before it loads this library. */
    int replace_gloo; /* MESHCOMMS_REPLACE_GLOO: an rt_switch */

    /* ncclx, which may not use this library, reads these two by itself. */
    char nccl_library[RT_SETTING_PATH]; /* MESHCOMMS_NCCL_LIBRARY */
    char cuda_library[RT_SETTING_PATH]; /* MESHCOMMS_CUDA_LIBRARY */
} rt_settings;

/* Reads the environment afresh, and applies the log level. A malformed value fails with its name
 * and what is allowed. An unknown MESHCOMMS_* name draws one warning a process, with the nearest
 * known name. */
rt_status rt_settings_load(rt_settings *settings);

#ifdef __cplusplus
}
#endif

#endif
