#include "flags.h"

#include "outcome.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Far more than any memory, and far enough from SIZE_MAX that sums of sizes cannot wrap. */
#define LARGEST_SIZE 0x1p48

typedef struct flag_text {
    char text[64];
} flag_text;

static flag_text text_of(const perf_flag *flag) {
    flag_text names;
    if (flag->letter)
        snprintf(names.text, sizeof names.text, "-%c (--%s)", flag->letter, flag->name);
    else
        snprintf(names.text, sizeof names.text, "--%s", flag->name);
    return names;
}

bool perf_flag_refuse(const perf_flag *flag, const char *text, const char *format, ...) {
    char reason[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    perf_complain("%s cannot be \"%s\": %s", text_of(flag).text, text, reason);
    return false;
}

bool perf_parse_int(const perf_flag *flag, const char *text) {
    char *end;
    long long value = strtoll(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    if (end == text || *end || value < flag->lowest || value > flag->highest)
        return perf_flag_refuse(flag, text, "expected a whole number from %d to %d", flag->lowest,
                                flag->highest);
    *(int *)flag->target = (int)value;
    return true;
}

bool perf_parse_size(const perf_flag *flag, const char *text) {
    static const char units[] = "KMG";
    char *end;
    double value = strtod(text, &end);
    bool has_number = end != text;
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        value *= (double)(1UL << 10 * (unit - units + 1));
        end++;
        end += strcasecmp(end, "B") == 0 || strcasecmp(end, "iB") == 0 ? strlen(end) : 0;
    }
    if (!has_number || *end || !(value >= 0))
        return perf_flag_refuse(flag, text, "expected a size such as 512, 64K, 1.5M or 2G");
    if (value > LARGEST_SIZE)
        return perf_flag_refuse(flag, text, "no memory is that large");
    *(size_t *)flag->target = (size_t)value;
    return true;
}

bool perf_parse_text(const perf_flag *flag, const char *text) {
    *(const char **)flag->target = text;
    return true;
}

static void print_help(const perf_flag *flags, size_t count) {
    printf("usage: %s [FLAG VALUE]...\n", program_invocation_short_name);
    for (const perf_flag *flag = flags; flag < flags + count; flag++) {
        if (flag->letter)
            printf("  -%c,", flag->letter);
        printf("%s --%-21s %s", flag->letter ? "" : "     ", flag->name, flag->help);
        if (flag->initial)
            printf(" (default: %s)", flag->initial);
        printf("\n");
    }
}

/* The flag that `word` names, or NULL. If it holds the value too, `value` then points there. */
static const perf_flag *find_flag(const perf_flag *flags, size_t count, const char *word,
                                  const char **value) {
    if (word[0] != '-' || !word[1])
        return NULL;
    const char *rest = word + 2;
    bool is_long = word[1] == '-';
    size_t length = is_long ? strcspn(rest, "=") : 0, starts = 0;
    *value = rest[length] ? rest + length + is_long : NULL;
    const perf_flag *found = NULL;
    for (const perf_flag *flag = flags; flag < flags + count; flag++) {
        if (is_long ? strncmp(flag->name, rest, length) != 0 : flag->letter != word[1])
            continue;
        if (!flag->name[length])
            return flag;
        found = flag;
        starts++;
    }
    return starts == 1 ? found : NULL;
}

bool perf_flags_parse(const perf_flag *flags, size_t count, int argc, char **argv) {
    const perf_flag *end = flags + count;
    for (const perf_flag *flag = flags; flag < end; flag++)
        if (flag->initial && !flag->parse(flag, flag->initial))
            return false;

    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "-h") == 0 || strcmp(argv[i], "--help") == 0) {
            print_help(flags, count);
            exit(PERF_OK);
        }
        const char *value = NULL;
        const perf_flag *flag = find_flag(flags, count, argv[i], &value);
        if (!flag) {
            perf_complain("unknown flag \"%s\" (--help lists them)", argv[i]);
            return false;
        }
        if (!value && i + 1 == argc) {
            perf_complain("%s needs a value", text_of(flag).text);
            return false;
        }
        if (!flag->parse(flag, value ? value : argv[++i]))
            return false;
    }
    return true;
}
