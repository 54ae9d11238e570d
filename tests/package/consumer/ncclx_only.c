#include <meshcomms/ncclx.h>

#include <stdio.h>

int main(void) {
    ncclxInfo info = {.size = sizeof info};
    if (ncclxGetInfo(&info) != ncclSuccess)
        puts(ncclxLastError());
    else
        printf("NCCL %d, CUDA %d, devices %d\n", info.ncclVersion, info.cudaVersion, info.devices);
}
