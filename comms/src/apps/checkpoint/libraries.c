#include "apps/checkpoint/libraries.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define FROZEN_XXH3 800 /* earlier versions give other values */

mc_jansson_functions mc_jansson;
uint64_t (*mc_xxh3)(const void *data, size_t bytes);

static mc_error failure;

static bool find(void *library, const char *name, void *slot) {
    void *function = library ? dlsym(library, name) : NULL;
    memcpy(slot, &function, sizeof function);
    return function != NULL;
}

static void give_up(const char *library) {
    const char *reason = dlerror();
    mc_error_set(&failure, MC_NOT_SUPPORTED, NULL, "checkpoints need %s: %s", library,
                 reason ? reason : "this one is older");
}

static bool open_xxhash(void) {
    void *library = dlopen("libxxhash.so.0", RTLD_NOW);
    unsigned (*version)(void);
    /* Only some builds have the function that picks the widest vectors. */
    return find(library, "XXH_versionNumber", (void *)&version) && version() >= FROZEN_XXH3 &&
           (find(library, "XXH3_64bits_dispatch", (void *)&mc_xxh3) ||
            find(library, "XXH3_64bits", (void *)&mc_xxh3));
}

static bool open_jansson(void) {
    void *library = dlopen("libjansson.so.4", RTLD_NOW);
#define AND_FIND(result, name, ...) &&find(library, "json_" #name, (void *)&mc_jansson.name)
    return library MC_JANSSON_FUNCTIONS(AND_FIND);
}

static void open_both(void) {
    if (!open_jansson())
        give_up("jansson (Debian's libjansson4)");
    else if (!open_xxhash())
        give_up("xxHash 0.8 or later (Debian's libxxhash0)");
    else
        mc_xxh3(&failure,
                sizeof failure); /* it initialises on its first long input, without a lock */
}

mc_status mc_open_libraries(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_both);
    return failure.status == MC_OK ? MC_OK : mc_raise(&failure);
}
