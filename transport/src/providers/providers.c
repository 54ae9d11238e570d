/* The providers of this build, best first. */
#include "core/provider.h"

const rt_provider_ops *const rt_providers[] = {
    &rt_shm_provider,
#ifdef RT_WITH_VERBS
    &rt_verbs_provider,
#endif
#ifdef RT_WITH_TCP
    &rt_tcp_provider,
#endif
#ifdef RT_WITH_UCX
    &rt_ucx_provider,
#endif
    NULL,
};
