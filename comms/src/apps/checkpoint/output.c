#include "apps/checkpoint/output.h"

#include "leaves/util/blocks.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BUFFER_BYTES (128 * MC_KIB)
#define SEND_EVERY (4 * MC_MIB)

mc_status mc_output_create(mc_output *output, const mc_folder *folder, const char *name) {
    *output = (mc_output){.folder = folder, .name = name, .fd = -1, .buffer = malloc(BUFFER_BYTES)};
    if (!output->buffer)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory to write %s",
                       mc_file_str(folder, name).text);
    output->fd = openat(folder->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return output->fd >= 0 ? MC_OK : mc_fail_on_file("create", folder, name);
}

static mc_status write_all(mc_output *output, const char *data, size_t bytes) {
    for (const char *end = data + bytes; data < end;) {
        ssize_t wrote = pwrite(output->fd, data, (size_t)(end - data), (off_t)output->written);
        if (wrote < 0 && errno == EINTR)
            continue;
        if (wrote <= 0)
            return mc_fail_on_file("write", output->folder, output->name);
        data += wrote;
        output->written += (size_t)wrote;
    }
    /* Only a hint: fsync reports what goes wrong. */
    size_t due = output->written / SEND_EVERY * SEND_EVERY;
    if (due > output->sent)
        sync_file_range(output->fd, (off_t)output->sent, (off_t)(due - output->sent),
                        SYNC_FILE_RANGE_WRITE);
    output->sent = due;
    return MC_OK;
}

static mc_status flush(mc_output *output) {
    size_t bytes = output->buffered;
    output->buffered = 0;
    return write_all(output, output->buffer, bytes);
}

mc_status mc_output_append(mc_output *output, const void *data, size_t bytes) {
    mc_status status = output->buffered + bytes > BUFFER_BYTES ? flush(output) : MC_OK;
    if (status != MC_OK || bytes > BUFFER_BYTES)
        return status == MC_OK ? write_all(output, data, bytes) : status;
    memcpy(output->buffer + output->buffered, data, bytes);
    output->buffered += bytes;
    return MC_OK;
}

mc_status mc_output_close(mc_output *output, mc_status status) {
    if (status == MC_OK)
        status = flush(output);
    if (status == MC_OK && fsync(output->fd) != 0)
        status = mc_fail_on_file("sync", output->folder, output->name);
    if (output->fd >= 0 && close(output->fd) != 0 && status == MC_OK)
        status = mc_fail_on_file("close", output->folder, output->name);
    if (output->fd >= 0 && status != MC_OK)
        unlinkat(output->folder->fd, output->name, 0);
    free(output->buffer);
    return status;
}

/* ---- Replacing a file ---- */

#define FILE_CURE "remove it first, or write elsewhere"

mc_strbuf mc_probe_name(uint64_t id, int which) {
    return mc_format("meshcomms-%016" PRIx64 "-probe%d.partial", id, which);
}

/* It has a byte, since an object store's mount may upload an empty file only after the close. */
static mc_status write_probe(const mc_folder *folder, const char *name) {
    int fd = openat(folder->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return mc_fail_on_file("create", folder, name);
    mc_status status = pwrite(fd, "\n", 1, 0) == 1 ? MC_OK : mc_fail_on_file("write", folder, name);
    return close(fd) == 0 || status != MC_OK ? status : mc_fail_on_file("close", folder, name);
}

static bool means_no_rename(int error) {
    return error == ENOSYS || error == EOPNOTSUPP || error == EPERM || error == EACCES ||
           error == EEXIST || error == EXDEV || error == EINVAL;
}

mc_status mc_plan_replace(const mc_folder *folder, const char *name, const char *cure, uint64_t id,
                          bool *in_place) {
    mc_strbuf from = mc_probe_name(id, 0), to = mc_probe_name(id, 1);
    /* Some mounts rename a file only to a name that is free. */
    bool is_taken = mc_folder_has(folder, name);
    mc_status status = write_probe(folder, from.text);
    if (status == MC_OK && is_taken)
        status = write_probe(folder, to.text);
    *in_place = status == MC_OK && renameat(folder->fd, from.text, folder->fd, to.text) != 0;
    if (*in_place && !means_no_rename(errno))
        status = mc_fail_on_file("rename", folder, from.text);
    else if (*in_place && is_taken)
        status = mc_fail(MC_NOT_SUPPORTED,
                         "cannot replace %s safely, since its file system refuses to rename (%s)",
                         mc_file_str(folder, name).text, cure);
    if (status != MC_OK || *in_place)
        unlinkat(folder->fd, from.text, 0);
    unlinkat(folder->fd, to.text, 0);
    return status;
}

static mc_status plan_file(const mc_folder *folder, const char *name, uint64_t *id,
                           bool *in_place) {
    mc_status status = mc_from_transport(rt_random(id, sizeof *id));
    return status == MC_OK ? mc_plan_replace(folder, name, FILE_CURE, *id, in_place) : status;
}

mc_status mc_check_replace(const mc_folder *folder, const char *name) {
    uint64_t id = 0;
    bool in_place;
    return mc_folder_has(folder, name) ? plan_file(folder, name, &id, &in_place) : MC_OK;
}

mc_status mc_replace_file(const mc_folder *folder, const char *name,
                          mc_status (*fill)(void *context, mc_output *output), void *context) {
    uint64_t id = 0;
    bool in_place = false;
    mc_status status = plan_file(folder, name, &id, &in_place);
    if (status != MC_OK)
        return status;
    mc_strbuf temporary = mc_format("meshcomms-merge-%016" PRIx64 ".partial", id);
    mc_output output;
    status = mc_output_create(&output, folder, in_place ? name : temporary.text);
    status = mc_output_close(&output, status == MC_OK ? fill(context, &output) : status);
    if (status != MC_OK)
        return status;
    if (in_place || renameat(folder->fd, temporary.text, folder->fd, name) == 0)
        return mc_folder_sync(folder);
    status = mc_fail_on_file("write", folder, name);
    unlinkat(folder->fd, temporary.text, 0);
    return status;
}
