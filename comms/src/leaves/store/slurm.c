#include "leaves/store/launcher.h"

#include <string.h>

bool mc_slurm_first_host(const char *list, char host[MC_HOST_NAME_BYTES]) {
    size_t used = 0;
    while (*list && *list != ',') {
        bool is_range = *list == '[';
        list += is_range;
        size_t length = is_range ? strspn(list, "0123456789") : strcspn(list, "[],");
        const char *close = is_range ? strchr(list, ']') : NULL;
        if (length == 0 || used + length >= MC_HOST_NAME_BYTES || (is_range && !close))
            return false;
        memcpy(host + used, list, length);
        used += length;
        list = is_range ? close + 1 : list + length;
    }
    host[used] = '\0';
    return used > 0;
}
