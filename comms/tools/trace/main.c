/* meshcomms-trace: merges flight-recorder dumps, names the culprit, and writes a timeline. */
#include "timeline.h"
#include "verdict.h"

#include <dirent.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char usage[] =
    "usage: meshcomms-trace [-o TIMELINE] DUMP_OR_FOLDER...\n"
    "Merges the dumps that a job wrote into MESHCOMMS_TRACE_DIR, and says which rank was late,\n"
    "missing or different, and at which call. Of a folder, it reads meshcomms-*.json.\n"
    "  -o, --timeline FILE  also write the calls there, as JSON that Perfetto opens\n"
    "  -h, --help           show this\n"
    "  --version            show the version\n"
    "Exits with 1 if a file could not be read or written; the other dumps still count.\n";

typedef struct dump_list {
    dump **dumps;
    size_t count, capacity;
    bool has_failed;
} dump_list;

static void add_file(dump_list *all, const char *path) {
    if (all->count == all->capacity) {
        all->capacity = 2 * all->capacity + 16;
        dump **larger = allocate(all->capacity, sizeof(dump *));
        for (size_t i = 0; i < all->count; i++)
            larger[i] = all->dumps[i];
        all->dumps = larger;
    }
    dump *read = read_dump(path);
    if (read)
        all->dumps[all->count++] = read;
    all->has_failed |= !read;
}

static int is_named_like_a_dump(const struct dirent *entry) {
    const char *dot = strrchr(entry->d_name, '.');
    return strncmp(entry->d_name, "meshcomms-", strlen("meshcomms-")) == 0 && dot &&
           strcmp(dot, ".json") == 0;
}

static void add_path(dump_list *all, const char *path) {
    struct dirent **entries;
    int count = scandir(path, &entries, is_named_like_a_dump, alphasort);
    if (count < 0 && errno == ENOTDIR) {
        add_file(all, path);
        return;
    }
    if (count <= 0) {
        const char *reason = count ? strerror(errno) : "the folder holds no meshcomms-*.json";
        complain("%s: %s", plain(path), reason);
        all->has_failed = true;
    }
    for (int i = 0; i < count; i++) {
        add_file(all, text_of("%s/%s", path, entries[i]->d_name));
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
}

/* With `-o *.json`, the timeline would otherwise overwrite the first dump. */
static bool looks_like_a_dump(const char *path) {
    struct stat facts;
    char start[64] = "";
    FILE *file = stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? fopen(path, "r") : NULL;
    if (!file)
        return false;
    bool is_dump = fread(start, 1, sizeof start - 1, file) && strstr(start, "\"meshcomms-dump\"");
    fclose(file);
    return is_dump;
}

static int trace(char **paths, int count, const char *timeline) {
    if (timeline && looks_like_a_dump(timeline))
        return refuse_usage(usage,
                            text_of("the timeline would replace the dump %s", plain(timeline)));
    dump_list all = {0};
    for (int i = 0; i < count; i++)
        add_path(&all, paths[i]);
    if (!all.count)
        return EXIT_FAILURE;
    job merged;
    bool is_whole = merge_dumps(all.dumps, all.count, &merged) && !all.has_failed;
    print_verdicts(&merged);
    if (fflush(stdout) != 0) {
        complain("cannot write the report: %s", strerror(errno));
        is_whole = false;
    }
    if (timeline)
        is_whole &= write_timeline(&merged, timeline);
    return is_whole ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
    static const struct option options[] = {{"timeline", required_argument, NULL, 'o'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'V'},
                                            {0}};
    const char *timeline = NULL;
    for (int flag; (flag = getopt_long(argc, argv, ":o:h", options, NULL)) != -1;) {
        switch (flag) {
        case 'o':
            timeline = optarg;
            break;
        case 'h':
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        case 'V':
            puts("meshcomms-trace " MESHCOMMS_VERSION);
            return EXIT_SUCCESS;
        case ':':
            return refuse_usage(usage, text_of("%s needs a file name", plain(argv[optind - 1])));
        default:
            return refuse_usage(usage,
                                text_of("unknown option '%s'",
                                        plain(optopt ? text_of("-%c", optopt) : argv[optind - 1])));
        }
    }
    if (optind == argc)
        return refuse_usage(usage, "name the dumps, or their folder");
    return trace(argv + optind, argc - optind, timeline);
}
