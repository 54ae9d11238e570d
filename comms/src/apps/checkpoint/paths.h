/* Paths as people type them. */
#ifndef MC_APPS_CHECKPOINT_PATHS_H
#define MC_APPS_CHECKPOINT_PATHS_H

#include "apps/checkpoint/files.h"

/* Stores the place that `given` means, in PATH_MAX bytes, or refuses it with the cure. */
mc_status mc_resolve_path(const char *given, char *path);

bool mc_starts_with(const char *text, const char *start);
bool mc_ends_with(const char *text, const char *end);

#endif
