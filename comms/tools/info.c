/* meshcomms-info: what this build can do on this machine, and how it is set. */
#include <meshcomms/comms.h>
#include <meshcomms/transport.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STATUS_USAGE 2

static const char usage[] =
    "usage: meshcomms-info [-h | --help | --version]\n"
    "Shows the version, the instruction set in use, which transports and devices are usable here,\n"
    "and every setting. Exits with 1 if a setting is malformed.\n";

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

static void print_transports(void) {
    puts("\ntransports:");
    for (size_t i = 0; rt_provider_at(i); i++) {
        const char *name = rt_provider_name(rt_provider_at(i));
        if (rt_provider_check(rt_provider_at(i)) == RT_OK)
            printf("  %-6s usable\n", name);
        else
            printf("  %-6s not usable: %s\n", name, rt_last_error());
    }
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
