#include "groups.h"

#include "../common/outcome.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool read_operand(const char *text, int base, int *operand) {
    text += strspn(text, " \t");
    bool is_binary = base == 0 && strncasecmp(text, "0b", 2) == 0;
    const char *digits = is_binary ? text + 2 : text;
    char *end;
    long long value = strtoll(digits, &end, is_binary ? 2 : base);
    *operand = (int)(value & INT_MAX);
    return end != digits && !*end && value >= 0 && value <= UINT_MAX;
}

static bool read_split(const char *text, perf_groups *groups) {
    static const char symbols[] = "&|%/";
    static const char *const words[] = {"AND", "OR", "MOD", "DIV"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        size_t length = *text == symbols[i] ? 1 : strlen(words[i]);
        if (*text != symbols[i] && strncasecmp(text, words[i], length) != 0)
            continue;
        groups->operation = symbols[i];
        return read_operand(text + length, 0, &groups->operand) &&
               (groups->operand > 0 || strchr("&|", symbols[i]));
    }
    return false;
}

bool perf_groups_from_env(perf_groups *groups) {
    const char *mask = getenv("NCCL_TESTS_SPLIT_MASK"), *split = getenv("NCCL_TESTS_SPLIT");
    *groups = (perf_groups){0};
    if (mask && *mask) {
        groups->operation = '&';
        if (read_operand(mask, 16, &groups->operand))
            return true;
        perf_complain("NCCL_TESTS_SPLIT_MASK cannot be \"%s\": expected a hexadecimal mask", mask);
        return false;
    }
    if (!split || !*split || read_split(split, groups))
        return true;
    perf_complain("NCCL_TESTS_SPLIT cannot be \"%s\": expected AND or OR and a mask, or MOD or DIV "
                  "and a number above 0",
                  split);
    return false;
}

int perf_group_of(perf_groups groups, int process) {
    switch (groups.operation) {
    case '&':
        return process & groups.operand;
    case '|':
        return process | groups.operand;
    case '%':
        return process % groups.operand;
    case '/':
        return process / groups.operand;
    default:
        return 0;
    }
}

int perf_smallest_group(perf_groups groups, int processes) {
    int smallest = processes;
    for (int process = 0; groups.operation && process < processes; process++) {
        int members = 0;
        for (int other = 0; other < processes && members < smallest; other++)
            members += perf_group_of(groups, other) == perf_group_of(groups, process);
        smallest = members;
    }
    return smallest;
}
