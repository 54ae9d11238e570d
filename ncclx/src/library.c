/* Finds NCCL and the CUDA runtime, and fills the table. */
#include "library.h"

#include "launch.h"

#include <ncclx/local.h>

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define WHO "ncclx"
#define OLDEST_NCCL 22809
#define OLDEST_CUDA 12080 /* its runtime is the first to load a fatbin */

typedef struct symbol {
    const char *name;
    size_t offset;
} symbol;

#define SYMBOL(result, name, ...) {#name, offsetof(ncclx_table, name)},
static const symbol nccl_symbols[] = {NCCLX_NCCL_FUNCTIONS(SYMBOL){0}};
static const symbol window_symbols[] = {NCCLX_WINDOW_FUNCTIONS(SYMBOL){0}};
static const symbol cuda_symbols[] = {NCCLX_CUDA_FUNCTIONS(SYMBOL){0}};

typedef struct library {
    const char *title, *setting;
    const char *landmark; /* a function that shows that the library is loaded */
    const char *files[4], *wheels[3];
} library;

/* Where pip puts NVIDIA's wheels, seen from this library in its own. They come before the system's:
 * torch, if it is imported later, gets whichever library of that name is loaded. */
#define WHEELS "$ORIGIN/../../nvidia/"

static const library nccl = {"NCCL",
                             "MESHCOMMS_NCCL_LIBRARY",
                             "ncclGetVersion",
                             {"libnccl.so.2"},
                             {WHEELS "nccl/lib/libnccl.so.2"}};
static const library cuda = {
    "the CUDA runtime",
    "MESHCOMMS_CUDA_LIBRARY",
    "cudaLibraryLoadData",
    {"libcudart.so.13", "libcudart.so.12", "/usr/local/cuda/lib64/libcudart.so"},
    {WHEELS "cu13/lib/libcudart.so.13", WHEELS "cuda_runtime/lib/libcudart.so.12"}};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ncclx_table table;
static atomic_bool has_nccl, has_cuda;
static void *_Atomic get_attributes; /* cuPointerGetAttributes */

static void *open_first(const char *const *files, int flags) {
    void *handle = NULL;
    while (*files && !handle)
        handle = dlopen(*files++, RTLD_NOW | flags);
    return handle;
}

/* A communicator works only with the NCCL that made it, so a library that the process has loaded
 * already is preferred to the system's. */
static ncclResult_t open_library(const library *wanted, void **handle) {
    const char *named = secure_getenv(wanted->setting);
    if (named && *named) {
        *handle = dlopen(named, RTLD_NOW);
        return *handle ? ncclSuccess
                       : ncclx_fail(WHO, ncclxCauseNotSupported, "cannot load %s from %s: %s",
                                    wanted->title, wanted->setting, dlerror());
    }
    *handle = RTLD_DEFAULT;
    if (dlsym(RTLD_DEFAULT, wanted->landmark))
        return ncclSuccess;
    if ((*handle = open_first(wanted->files, RTLD_NOLOAD)) ||
        (*handle = open_first(wanted->wheels, 0)) || (*handle = open_first(wanted->files, 0)))
        return ncclSuccess;
    return ncclx_fail(WHO, ncclxCauseNotSupported,
                      "%s was not found: install %s, or name its file in %s", wanted->title,
                      wanted->files[0], wanted->setting);
}

/* Fills in every symbol that there is, and returns the name of one that is missing. */
static const char *resolve(void *handle, const symbol *symbols) {
    const char *missing = NULL;
    for (const symbol *entry = symbols; entry->name; entry++) {
        void *address = dlsym(handle, entry->name);
        memcpy((char *)&table + entry->offset, &address, sizeof address);
        if (!address && !missing)
            missing = entry->name;
    }
    return missing;
}

static ncclResult_t lacks(const library *found, const char *function) {
    return ncclx_fail(WHO, ncclxCauseNotSupported, "the library found for %s lacks %s (see %s)",
                      found->title, function, found->setting);
}

static ncclResult_t load_nccl(void) {
    void *handle;
    ncclResult_t result = open_library(&nccl, &handle);
    if (result != ncclSuccess)
        return result;
    const char *missing = resolve(handle, nccl_symbols);
    int version = 0;
    if (!table.ncclGetVersion || table.ncclGetVersion(&version) != ncclSuccess)
        return lacks(&nccl, "a working ncclGetVersion");
    table.nccl_version = version;
    if (version < OLDEST_NCCL) {
        int major = version < 10000 ? 1000 : 10000; /* the form changed after 2.8 */
        return ncclx_fail(WHO, ncclxCauseNotSupported,
                          "NCCL %d.%d.%d is too old: 2.28.9 or later is needed", version / major,
                          version % major / 100, version % 100);
    }
    if (missing)
        return lacks(&nccl, missing);
    if (resolve(handle, window_symbols))
        table.ncclPutSignal = NULL;
    atomic_store(&has_nccl, true);
    return ncclSuccess;
}

static ncclResult_t load_cuda(void) {
    void *handle;
    ncclResult_t result = open_library(&cuda, &handle);
    if (result != ncclSuccess)
        return result;
    const char *missing = resolve(handle, cuda_symbols);
    int version = 0, devices = 0;
    if (!table.cudaRuntimeGetVersion || table.cudaRuntimeGetVersion(&version) != cudaSuccess)
        return lacks(&cuda, "a working cudaRuntimeGetVersion");
    table.cuda_version = version;
    if (version < OLDEST_CUDA)
        return ncclx_fail(WHO, ncclxCauseNotSupported,
                          "the CUDA runtime %d.%d is too old: 12.8 or later is needed",
                          version / 1000, version % 1000 / 10);
    if (version < 13000) { /* there the plain name has fewer parameters */
        const symbol renamed[] = {
            {"cudaStreamGetCaptureInfo_v3", offsetof(ncclx_table, cudaStreamGetCaptureInfo)}, {0}};
        if (resolve(handle, renamed))
            missing = renamed->name;
    }
    if (missing)
        return lacks(&cuda, missing);
    cudaError_t error = table.cudaGetDeviceCount(&devices);
    ncclx_ignore(&table, error);
    if (error != cudaSuccess || devices == 0)
        return ncclx_fail(WHO, ncclxCauseNotSupported, "no GPU can be used: CUDA says \"%s\"%s",
                          table.cudaGetErrorString(error ? error : cudaErrorNoDevice),
                          error == cudaErrorInsufficientDriver ? ", as it does with no driver"
                                                               : "");
    void *look_up = ncclx_driver_function(&table, "cuPointerGetAttributes");
    if (!look_up)
        return ncclx_fail(WHO, ncclxCauseNotSupported, "the driver lacks cuPointerGetAttributes");
    get_attributes = look_up;
    table.devices = devices;
    atomic_store(&has_cuda, true);
    return ncclSuccess;
}

/* A failure is not remembered: the program may yet load a library, or set a variable. */
static ncclResult_t load_once(atomic_bool *loaded, ncclResult_t (*load)(void)) {
    if (atomic_load(loaded))
        return ncclSuccess;
    pthread_mutex_lock(&lock);
    ncclResult_t result = atomic_load(loaded) ? ncclSuccess : load();
    pthread_mutex_unlock(&lock);
    return result;
}

ncclResult_t ncclx_load_cuda(const ncclx_table **api) {
    *api = &table;
    return load_once(&has_cuda, load_cuda);
}

ncclResult_t ncclx_load(const ncclx_table **api) {
    ncclResult_t result = ncclx_load_cuda(api);
    return result == ncclSuccess ? load_once(&has_nccl, load_nccl) : result;
}

ncclResult_t ncclx_check_device(const char *who, const ncclx_table *api, int device) {
    if (device >= 0 && device < api->devices)
        return ncclSuccess;
    return ncclx_fail(who, ncclxCauseArgument, "there is no device %d: this process sees %d",
                      device, api->devices);
}

void *ncclx_driver_function(const ncclx_table *api, const char *name) {
    void *address = NULL;
    enum cudaDriverEntryPointQueryResult found = cudaDriverEntryPointSymbolNotFound;
    cudaError_t error = api->cudaGetDriverEntryPointByVersion(name, &address, 11070, 0, &found);
    ncclx_ignore(api, error);
    return error == cudaSuccess && found == cudaDriverEntryPointSuccess ? address : NULL;
}

static int has_name(struct dl_phdr_info *loaded, size_t size, void *name) {
    (void)size;
    return strstr(loaded->dlpi_name, name) != NULL;
}

/* The runtime opens the driver only in its first call, which may be yet to come. Opening it starts
 * nothing. But it searches the disk, so a process without a GPU tries once at most. */
bool ncclx_has_driver(void) {
    static atomic_bool has_searched;
    if (!get_attributes && (dl_iterate_phdr(has_name, "/libcuda.so") ||
                            (!has_searched && dl_iterate_phdr(has_name, "/libcudart")))) {
        void *driver = dlopen("libcuda.so.1", RTLD_NOW), *none = NULL;
        if (driver)
            atomic_compare_exchange_strong(&get_attributes, &none,
                                           dlsym(driver, "cuPointerGetAttributes"));
        has_searched = true;
    }
    return get_attributes != NULL;
}

/* The range is empty unless `with_range` is set, and the memory is cudaMalloc's. Of other memory
 * the driver tells what is reserved, which need not all be mapped. */
static int find_pointer(const void *pointer, bool with_range, uintptr_t *start, uintptr_t *end) {
    unsigned wanted[] = {NCCLX_POINTER_MEMORY_TYPE,    NCCLX_POINTER_IS_MANAGED,
                         NCCLX_POINTER_DEVICE_ORDINAL, NCCLX_POINTER_IS_LEGACY_IPC,
                         NCCLX_POINTER_RANGE_START,    NCCLX_POINTER_RANGE_SIZE};
    unsigned type = 0, is_managed = 0, is_mapped = 0;
    int device = NCCLX_ON_HOST;
    unsigned long long first = 0;
    size_t bytes = 0;
    void *values[] = {&type, &is_managed, &device, &is_mapped, &first, &bytes};
    ncclx_get_attributes *get;
    *(void **)&get = get_attributes;
    bool has_range = with_range && get(6, wanted, values, (uintptr_t)pointer) == 0;
    /* This fails only if the driver has not started, or has ended. No device has memory then. */
    bool is_known = (has_range || get(3, wanted, values, (uintptr_t)pointer) == 0) &&
                    (is_managed || type == NCCLX_MEMORY_TYPE_DEVICE);
    has_range &= is_known && is_mapped;
    *start = has_range ? first : 0;
    *end = has_range ? first + bytes : 0;
    return !is_known ? NCCLX_ON_HOST : is_managed ? NCCLX_MANAGED : device;
}

int ncclx_find_allocation(const void *pointer, uintptr_t *start, uintptr_t *end) {
    return find_pointer(pointer, true, start, end);
}

int ncclx_locate(const void *pointer) {
    uintptr_t start, end;
    return find_pointer(pointer, false, &start, &end);
}

ncclResult_t ncclxGetInfo(ncclxInfo *info) {
    if (!info || info->size < sizeof *info)
        return ncclx_fail(__func__, ncclxCauseArgument, "info->size must be sizeof(ncclxInfo)");
    ncclResult_t of_cuda = load_once(&has_cuda, load_cuda);
    ncclResult_t of_nccl = load_once(&has_nccl, load_nccl);
    pthread_mutex_lock(&lock);
    *info = (ncclxInfo){.size = info->size,
                        .ncclVersion = table.nccl_version,
                        .cudaVersion = table.cuda_version,
                        .devices = table.devices,
                        .kernels = ncclx_has_kernels,
                        .windows = table.ncclPutSignal != NULL};
    pthread_mutex_unlock(&lock);
    return of_nccl != ncclSuccess ? of_nccl : of_cuda;
}
