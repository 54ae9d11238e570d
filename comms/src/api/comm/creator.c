#include "api/comm/creator.h"

#include "api/comm/join.h"

#include <stdlib.h>

typedef struct mc_id_use {
    uint64_t id, times;
} id_use;

void mc_creator_init(mc_creator *creator) {
    pthread_mutex_init(&creator->lock, NULL);
}

void mc_creator_close(mc_creator *creator) {
    mc_creator_keep(creator, NULL);
    free(creator->uses);
    pthread_mutex_destroy(&creator->lock);
}

mc_status mc_creator_use(mc_creator *creator, uint64_t id, uint64_t *earlier) {
    pthread_mutex_lock(&creator->lock);
    size_t at = 0;
    while (at < creator->use_count && creator->uses[at].id != id)
        at++;
    id_use *uses = creator->uses;
    if (at == creator->use_count && (uses = realloc(uses, (at + 1) * sizeof *uses))) {
        creator->uses = uses;
        uses[creator->use_count++] = (id_use){id, 0};
    }
    *earlier = uses ? uses[at].times++ : 0;
    pthread_mutex_unlock(&creator->lock);
    return uses ? MC_OK : mc_out_of_memory();
}

void mc_creator_keep(mc_creator *creator, mc_comm *failed) {
    if (failed)
        mc_watcher_remove(failed->observer->watcher, failed);
    mc_comm_discard(atomic_exchange(&creator->failed, failed), MC_ABORTED);
}
