/* meshcomms-info: what this build can do on this machine, and how it is set. */
#include <meshcomms/comms.h>
#include <meshcomms/transport.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define STATUS_USAGE 2

static const char usage[] =
    "usage: meshcomms-info [-h | --help | --version]\n"
    "Shows the version, the instruction set in use, which transports, NICs and devices are\n"
    "usable here, and every setting. Exits with 1 if a setting is malformed.\n";

static int answer_flag(int argc, char **argv) {
    bool help = strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "--help") == 0;
    bool known = help || strcmp(argv[1], "--version") == 0;
    if (!known || argc > 2) {
        fprintf(stderr, "meshcomms-info: unexpected argument '%s'\n%s", argv[known ? 2 : 1], usage);
        return STATUS_USAGE;
    }
    if (help)
        fputs(usage, stdout);
    else
        printf("meshcomms-info %s\n", mc_version());
    return EXIT_SUCCESS;
}

/* Only a transport shows whether the NICs' queues fit in locked memory. */
static rt_status check(rt_provider provider) {
    rt_status status = rt_provider_check(provider);
    if (status != RT_OK || provider != RT_PROVIDER_VERBS)
        return status;
    rt_transport *transport;
    status = rt_bind(&(rt_options){.size = sizeof(rt_options), .providers = provider}, &transport);
    if (status == RT_OK)
        rt_close(transport);
    return status;
}

/* A NIC that has been opened has counters, such as "verbs.mlx5_0:1.sent_bytes". */
static void print_nics(const char *provider) {
    const char *name, *separator = ": ";
    size_t length = strlen(provider);
    for (size_t i = 0; (name = rt_counter_at(i, NULL)); i++) {
        const char *end = strstr(name, ".sent_bytes");
        if (strncmp(name, provider, length) != 0 || !end || end <= name + length)
            continue;
        printf("%s%.*s", separator, (int)(end - (name + length + 1)), name + length + 1);
        separator = ", ";
    }
}

static void print_transports(void) {
    puts("\ntransports:");
    for (size_t i = 0; rt_provider_at(i); i++) {
        const char *name = rt_provider_name(rt_provider_at(i));
        if (check(rt_provider_at(i)) == RT_OK) {
            printf("  %-6s usable", name);
            print_nics(name);
            putchar('\n');
        } else {
            printf("  %-6s not usable: %s\n", name, rt_last_error());
        }
    }
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        puts("\nlocked memory (ulimit -l): unlimited");
    else
        printf("\nlocked memory (ulimit -l): %ju KiB\n", (uintmax_t)limit.rlim_cur / 1024);
}

static void print_devices(void) {
    const char *description;
    if (mc_device_backend(&description) == MC_OK)
        printf("\ndevices: %s\n", description);
    else
        printf("\ndevices: none: %s\n", mc_last_error());
}

static void print_settings(void) {
    puts("\nsettings:");
    const rt_setting *setting;
    for (size_t i = 0; (setting = rt_setting_at(i)); i++) {
        const char *value = getenv(setting->name);
        if (value && *value && strstr(setting->name, "SECRET"))
            value = "(hidden)";
        const char *fallback = setting->default_value;
        printf("  %s=%s (default: %s)\n      %s\n", setting->name,
               value && *value ? value : fallback, *fallback ? fallback : "none", setting->help);
    }
}

int main(int argc, char **argv) {
    if (argc > 1)
        return answer_flag(argc, argv);

    const char *instruction_set;
    if (mc_instruction_set(&instruction_set) != MC_OK) {
        fprintf(stderr, "meshcomms-info: %s\n", mc_last_error());
        return EXIT_FAILURE;
    }
    printf("meshcomms %s\ninstruction set: %s\n", mc_version(), instruction_set);
    print_transports();
    print_devices();
    print_settings();
    return EXIT_SUCCESS;
}
