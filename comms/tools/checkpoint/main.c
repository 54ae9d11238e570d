/* meshcomms-checkpoint: lists, checks, merges and exports checkpoints. */
#include "bar.h"
#include "trace/text.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <meshcomms/checkpoint.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_COLUMN_WIDTH 40
#define MAX_VALUE_BYTES 200 /* bytes that ls shows */

static const char usage[] =
    "usage: meshcomms-checkpoint ls CHECKPOINT\n"
    "       meshcomms-checkpoint verify CHECKPOINT\n"
    "       meshcomms-checkpoint merge CHECKPOINT FILE\n"
    "       meshcomms-checkpoint export CHECKPOINT PART FOLDER\n"
    "CHECKPOINT is a folder that meshcomms saved, a Hugging Face model, or a safetensors file.\n"
    "  ls          list its arrays and values\n"
    "  verify      read and check every byte, and name each damaged array\n"
    "  merge       write the whole arrays into one safetensors file\n"
    "  export      write the arrays under PART, such as model, for from_pretrained\n"
    "  --step N    of numbered checkpoints, take this one and not the latest\n"
    "  --use-first where the ranks' copies differ, merge or export the lowest rank's\n"
    "  -h, --help  show this\n"
    "  --version   show the version\n"
    "Exits with 1 if anything is damaged, or cannot be read or written.\n";

static volatile sig_atomic_t stop_signal;
static mc_checkpoint_options chosen_options = {.size = sizeof chosen_options};

static void note_signal(int number) {
    stop_signal = number;
}

static int on_progress(void *context, uint64_t done, uint64_t total) {
    bar_update(context, done, total);
    return stop_signal;
}

static mc_checkpoint_options showing(bar *progress) {
    mc_checkpoint_options options = chosen_options;
    options.progress = on_progress;
    options.context = progress;
    return options;
}

static bool report(mc_status status, bar *progress) {
    if (progress)
        bar_erase(progress);
    if (status != MC_OK && !stop_signal)
        complain("%s", plain(mc_last_error()));
    return status == MC_OK;
}

static const char *counted(size_t count, const char *noun) {
    return text_of("%zu %s%s", count, noun, count == 1 ? "" : "s");
}

static const char *summary_of(const mc_checkpoint_info *info) {
    return text_of("%s, %s", counted(info->arrays, "array"), size_str((double)info->bytes).text);
}

static const char *shape_of(const mc_checkpoint_entry *entry) {
    const char *list = "";
    for (int d = 0; d < entry->dimensions; d++)
        list = text_of("%s%s%zu", list, d ? ", " : "", entry->shape[d]);
    return text_of("(%s)", list);
}

static const char *type_of(const mc_checkpoint_entry *entry) {
    return plain(entry->traits.element ? entry->traits.element : mc_type_name(entry->type));
}

static const char *owners_of(const int *ranks, size_t count) {
    return !count       ? ""
           : count == 1 ? text_of(" (rank %d)", *ranks)
                        : text_of(" (rank %d and %zu more)", *ranks, count - 1);
}

/* A longer cell, such as a tensor subclass's description, would push every row out of sight. */
static int widen(int width, const char *cell) {
    int length = (int)strlen(cell);
    return length > width && length <= MAX_COLUMN_WIDTH ? length : width;
}

static void list_arrays(const mc_checkpoint *checkpoint, size_t count) {
    int type_width = widen(0, "type"), width = widen(0, "shape");
    for (size_t i = 0; i < count; i++) {
        const mc_checkpoint_entry *entry = mc_checkpoint_entry_at(checkpoint, i);
        type_width = widen(type_width, type_of(entry));
        width = widen(width, shape_of(entry));
    }
    if (count)
        printf("%-*s  %-*s  %10s  boxes  name\n", type_width, "type", width, "shape", "size");
    for (size_t i = 0; i < count; i++) {
        const mc_checkpoint_entry *entry = mc_checkpoint_entry_at(checkpoint, i);
        const char *same_as = entry->traits.same_as;
        for (; entry; entry = same_as ? NULL : entry->next)
            printf("%-*s  %-*s  %10s  %5zu  %s%s\n", type_width, type_of(entry), width,
                   shape_of(entry), size_str((double)entry->bytes).text, entry->boxes,
                   plain(entry->name),
                   same_as ? text_of(" (the same as %s)", plain(same_as))
                           : owners_of(entry->ranks, entry->rank_count));
    }
}

static bool list(mc_checkpoint *checkpoint, char **arguments) {
    (void)arguments;
    const mc_checkpoint_info *info = mc_checkpoint_describe(checkpoint);
    printf("%s%s: %s in %s\n",
           info->version ? text_of("checkpoint of format %d", info->version) : "plain safetensors",
           info->has_step ? text_of(", step %" PRIu64, info->step) : "", summary_of(info),
           counted(info->files, "file"));
    list_arrays(checkpoint, info->arrays);
    for (size_t i = 0; i < info->values; i++) {
        const mc_checkpoint_text *value = mc_checkpoint_text_at(checkpoint, i);
        if (strncmp(value->name, MC_RESERVED_PREFIX, strlen(MC_RESERVED_PREFIX)) == 0)
            continue;
        for (; value; value = value->next) {
            int shown = (int)strnlen(value->text, MAX_VALUE_BYTES);
            while ((value->text[shown] & 0xc0) == 0x80)
                shown++;
            printf("%s%s = %s%s\n", plain(value->name), owners_of(value->ranks, value->rank_count),
                   plain(text_of("%.*s", shown, value->text)), value->text[shown] ? "..." : "");
        }
    }
    return true;
}

/* The first error has been printed already. This names the other damaged arrays. */
static void name_other_damage(mc_checkpoint *checkpoint, const char *first) {
    size_t count = mc_checkpoint_describe(checkpoint)->arrays, damaged = 0;
    for (size_t i = 0; i < count && !stop_signal; i++) {
        bar progress = bar_begin("next array");
        mc_checkpoint_options options = showing(&progress);
        mc_status status =
            mc_checkpoint_verify(checkpoint, mc_checkpoint_entry_at(checkpoint, i)->name, &options);
        damaged += status != MC_OK;
        report(status != MC_OK && strcmp(mc_last_error(), first) == 0 ? MC_OK : status, &progress);
    }
    if (!stop_signal)
        complain("%zu of %s cannot be loaded", damaged, counted(count, "array"));
}

static bool verify(mc_checkpoint *checkpoint, char **arguments) {
    (void)arguments;
    const mc_checkpoint_info *info = mc_checkpoint_describe(checkpoint);
    bar progress = bar_begin("verifying");
    mc_checkpoint_options options = showing(&progress);
    if (!report(mc_checkpoint_verify(checkpoint, NULL, &options), &progress)) {
        name_other_damage(checkpoint, text_of("%s", mc_last_error()));
        return false;
    }
    printf("%s: %s\n", summary_of(info),
           info->version ? "every checksum matches"
                         : "all can be read, but plain safetensors files have no checksums");
    return true;
}

static bool merge(mc_checkpoint *checkpoint, char **arguments) {
    bar progress = bar_begin("merging");
    mc_checkpoint_options options = showing(&progress);
    if (!report(mc_checkpoint_merge(checkpoint, arguments[0], &options), &progress))
        return false;
    printf("%s: written to %s\n", summary_of(mc_checkpoint_describe(checkpoint)),
           plain(arguments[0]));
    return true;
}

static bool export_part(mc_checkpoint *checkpoint, char **arguments) {
    bar progress = bar_begin("exporting");
    mc_checkpoint_options options = showing(&progress);
    if (!report(mc_checkpoint_export(checkpoint, arguments[0], arguments[1], &options), &progress))
        return false;
    printf("written to %s\n", plain(arguments[1]));
    return true;
}

typedef struct command {
    const char *name, *needs;
    int argument_count;
    bool (*run)(mc_checkpoint *checkpoint, char **arguments);
} command;

static const command commands[] = {
    {"ls", "one checkpoint", 1, list},
    {"verify", "one checkpoint", 1, verify},
    {"merge", "a checkpoint, and the file to write", 2, merge},
    {"export", "a checkpoint, a part of it, and a folder", 3, export_part}};

/* So that the bar is erased, and a half-written file removed. A second signal ends it at once. */
static void catch_signals(void) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction earlier, action = {.sa_handler = note_signal, .sa_flags = SA_RESETHAND};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        if (sigaction(numbers[i], NULL, &earlier) == 0 && earlier.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    signal(SIGXFSZ, SIG_IGN);
}

static int run(const command *chosen, char **arguments) {
    mc_checkpoint *checkpoint;
    if (!report(mc_checkpoint_open(NULL, arguments[0], &chosen_options, &checkpoint), NULL))
        return EXIT_FAILURE;
    if (chosen->run != list)
        catch_signals();
    bool is_done = chosen->run(checkpoint, arguments + 1);
    mc_checkpoint_close(checkpoint);
    if (stop_signal)
        raise(stop_signal);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return is_done ? EXIT_SUCCESS : EXIT_FAILURE;
    complain("cannot write to standard output: %s", strerror(errno));
    return EXIT_FAILURE;
}

int main(int argc, char **argv) {
    static const struct option options[] = {{"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'V'},
                                            {"step", required_argument, NULL, 's'},
                                            {"use-first", no_argument, NULL, 'f'},
                                            {0}};
    for (int flag; (flag = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (flag == 'h' || flag == 'V') {
            fputs(flag == 'h' ? usage : PROGRAM " " MESHCOMMS_VERSION "\n", stdout);
            return EXIT_SUCCESS;
        }
        if (flag == ':' || (flag == 's' && (!*optarg || optarg[strspn(optarg, "0123456789")])))
            return refuse_usage(usage, "--step needs a number");
        if (flag == '?')
            return refuse_usage(usage,
                                text_of("unknown option '%s'",
                                        plain(optopt ? text_of("-%c", optopt) : argv[optind - 1])));
        chosen_options.use_first |= flag == 'f';
        chosen_options.has_step |= flag == 's';
        chosen_options.step = flag == 's' ? strtoull(optarg, NULL, 10) : chosen_options.step;
    }
    if (optind == argc)
        return refuse_usage(usage, "name a command");
    for (const command *each = commands; each < commands + sizeof commands / sizeof *each; each++)
        if (strcmp(argv[optind], each->name) == 0)
            return argc - optind - 1 == each->argument_count
                       ? run(each, argv + optind + 1)
                       : refuse_usage(usage, text_of("%s needs %s", each->name, each->needs));
    return refuse_usage(usage, text_of("unknown command '%s'", plain(argv[optind])));
}
