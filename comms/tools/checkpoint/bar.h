/* A progress bar on standard error, if that is a terminal. */
#ifndef CHECKPOINT_BAR_H
#define CHECKPOINT_BAR_H

#include <stdbool.h>
#include <stdint.h>

typedef struct bar {
    const char *label;
    bool is_wanted, is_drawn;
    double began, next_draw; /* seconds */
} bar;

bar bar_begin(const char *label);
void bar_update(bar *self, uint64_t done, uint64_t total);
void bar_erase(bar *self);

typedef struct size_text {
    char text[16];
} size_text;

/* "96 B", "1.5 MiB" */
size_text size_str(double bytes);

#endif
