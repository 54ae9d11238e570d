#include "bar.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#define SECONDS_APART 0.1
#define CELLS 24
#define ERASE_LINE "\r\033[K"

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

size_text size_str(double bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < sizeof units / sizeof *units; unit++)
        bytes /= 1024;
    size_text size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit > 0, bytes, units[unit]);
    return size;
}

bar bar_begin(const char *label) {
    return (bar){label, isatty(STDERR_FILENO), false, now(), 0};
}

void bar_update(bar *self, uint64_t done, uint64_t total) {
    if (!self->is_wanted || (now() < self->next_draw && done < total))
        return;
    self->next_draw = now() + SECONDS_APART;
    double part = done < total ? (double)done / (double)total : 1;
    char cells[CELLS + 1] = "", line[128];
    for (int i = 0; i < CELLS; i++)
        cells[i] = i + 1 <= part * CELLS ? '#' : '.';
    snprintf(line, sizeof line, "%s [%s] %3d%% of %s, %s/s", self->label, cells, (int)(100 * part),
             size_str((double)total).text, size_str((double)done / (now() - self->began)).text);
    /* A line that wraps could not be drawn over. */
    struct winsize window;
    bool has_width = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col;
    fprintf(stderr, ERASE_LINE "%.*s", has_width ? window.ws_col - 1 : (int)sizeof line, line);
    self->is_drawn = true;
}

void bar_erase(bar *self) {
    if (self->is_drawn)
        fputs(ERASE_LINE, stderr);
    self->is_drawn = false;
}
