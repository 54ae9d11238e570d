/* A program that has loaded the CUDA runtime, but makes its first CUDA call only once it has a
 * communicator. With AS_LIBRARY, this is the runtime and the driver instead. */
#define ON_DEVICE 0x10000

#ifdef AS_LIBRARY

/* It is asked for the type of memory, whether that is managed, and the device. */
unsigned cuPointerGetAttributes(unsigned, const unsigned *, int **, unsigned long long);
unsigned cuPointerGetAttributes(unsigned count, const unsigned *attributes, int **values,
                                unsigned long long address) {
    (void)count;
    (void)attributes;
    *values[0] = address == ON_DEVICE ? 2 : 0;
    *values[1] = *values[2] = 0;
    return 0;
}

#else

#include <meshcomms/comms.h>

#include <stdio.h>
#include <string.h>

int main(void) {
    mc_comm *comm;
    float value = 1, sum = 0;
    if (mc_comm_create_local(1, NULL, &comm) != MC_OK)
        return 1;
    mc_status status = mc_all_reduce(comm, (void *)ON_DEVICE, &sum, 1, MC_FLOAT32, MC_SUM, NULL);
    puts(mc_last_error());
    int is_refused = status == MC_INVALID_ARGUMENT && strstr(mc_last_error(), "MC_MEMORY_DEVICE");
    status = mc_all_reduce(comm, &value, &sum, 1, MC_FLOAT32, MC_SUM, NULL);
    return mc_comm_destroy(comm) != MC_OK || status != MC_OK || sum != 1 || !is_refused;
}

#endif
