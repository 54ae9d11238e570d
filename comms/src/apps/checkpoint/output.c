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

mc_status mc_output_write_at(mc_output *output, const void *data, size_t bytes, size_t offset) {
    for (size_t done = 0; done < bytes;) {
        ssize_t wrote =
            pwrite(output->fd, (const char *)data + done, bytes - done, (off_t)(offset + done));
        if (wrote < 0 && errno == EINTR)
            continue;
        if (wrote <= 0)
            return mc_fail_on_file("write", output->folder, output->name);
        done += (size_t)wrote;
    }
    return MC_OK;
}

static mc_status write_all(mc_output *output, const char *data, size_t bytes) {
    mc_status status = mc_output_write_at(output, data, bytes, output->written);
    if (status != MC_OK)
        return status;
    output->written += bytes;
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

mc_status mc_replace_file(const mc_folder *folder, const char *name,
                          mc_status (*fill)(void *context, mc_output *output), void *context) {
    uint64_t random = 0;
    mc_status status = mc_from_transport(rt_random(&random, sizeof random));
    if (status != MC_OK)
        return status;
    mc_strbuf temporary = mc_format("meshcomms-merge-%016" PRIx64 ".partial", random);
    mc_output output;
    status = mc_output_create(&output, folder, temporary.text);
    status = mc_output_close(&output, status == MC_OK ? fill(context, &output) : status);
    if (status != MC_OK)
        return status;
    if (renameat(folder->fd, temporary.text, folder->fd, name) == 0)
        return mc_folder_sync(folder);
    status = mc_fail_on_file("write", folder, name);
    unlinkat(folder->fd, temporary.text, 0);
    return status;
}
