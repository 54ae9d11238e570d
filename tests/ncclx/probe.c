/* Says what ncclx finds on this machine, and fails if it cannot run here. */
#include <ncclx/table.h>

#include <dlfcn.h>
#include <stdio.h>

static const char *file_of(const void *function) {
    Dl_info found;
    return function && dladdr(function, &found) ? found.dli_fname : "nowhere";
}

int main(void) {
    const ncclx_table *api;
    ncclx_load(&api);
    ncclxInfo info = {.size = sizeof info};
    ncclResult_t result = ncclxGetInfo(&info);
    const char *nccl = file_of(*(void *const *)&api->ncclGetVersion);
    const char *cuda = file_of(*(void *const *)&api->cudaGetDeviceCount);
    void *runtime = dlopen(cuda, RTLD_NOW | RTLD_NOLOAD);
    printf("NCCL %d, CUDA %d, devices %d, kernels %d, windows %d, from %s and %s%s\n",
           info.ncclVersion, info.cudaVersion, info.devices, info.kernels, info.windows, nccl, cuda,
           runtime && dlsym(runtime, "standin_misuses") ? ", which is the stand-in" : "");
    if (result != ncclSuccess)
        puts(ncclxLastError());
    return result != ncclSuccess;
}
