/* One rank of a job under test. It prints "rank R of N, H hosts" once its collectives have worked,
 * or "STATUS blaming R...: message".
 *
 *   --tag N        the ranks must all have this tag, or else two jobs have met
 *   --repeat N     creates and destroys the communicator N times
 *   --hold-store   prints "store" and waits for a line, with the store open, before it begins
 *   --keep-store   with that, never closes the store
 *   --hold         waits for the end of its input before it destroys the communicator
 */
#include <meshcomms/comms.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(mc_status status) {
    if (status == MC_OK)
        return;
    int culprits[16];
    size_t count = mc_last_culprits(culprits, 16);
    printf("%s blaming", mc_status_name(status));
    for (size_t i = 0; i < count && i < 16; i++)
        printf(" %d", culprits[i]);
    printf(": %s\n", mc_last_error());
    exit(EXIT_FAILURE);
}

static int find_flag(char **argv, const char *flag) {
    for (int i = 1; argv[i]; i++)
        if (strcmp(argv[i], flag) == 0)
            return i;
    return 0;
}

static long number_after(char **argv, const char *flag, long fallback) {
    int at = find_flag(argv, flag);
    return at && argv[at + 1] ? strtol(argv[at + 1], NULL, 10) : fallback;
}

static void read_until(int end) {
    for (int got = 0; got != end && got != EOF;)
        got = getchar();
}

static mc_comm *create(bool holds_store, bool keeps_store) {
    mc_comm *comm = NULL;
    if (!holds_store) {
        check(mc_comm_from_env(NULL, &comm));
        return comm;
    }
    static mc_store *store;
    static int rank, size;
    if (!store)
        check(mc_store_from_env(&store, &rank, &size));
    puts("store");
    read_until('\n');
    mc_status status = mc_comm_create(store, rank, size, NULL, &comm);
    if (!keeps_store) {
        mc_store_close(store);
        store = NULL;
    }
    check(status);
    return comm;
}

static bool are_one_job(mc_comm *comm, int64_t tag) {
    int64_t size = mc_size(comm), sums[] = {mc_rank(comm), tag};
    check(mc_all_reduce(comm, sums, sums, 2, MC_INT64, MC_SUM, NULL));
    return sums[0] == size * (size - 1) / 2 && sums[1] == size * tag;
}

static int count_hosts(const mc_comm *comm) {
    int last = 0;
    for (int rank = 0; rank < mc_size(comm); rank++)
        last = mc_host_of(comm, rank) > last ? mc_host_of(comm, rank) : last;
    return last + 1;
}

int main(int argc, char **argv) {
    (void)argc;
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (long left = number_after(argv, "--repeat", 1); left > 0; left--) {
        mc_comm *comm = create(find_flag(argv, "--hold-store"), find_flag(argv, "--keep-store"));
        if (!are_one_job(comm, number_after(argv, "--tag", 0))) {
            puts("met another job");
            return EXIT_FAILURE;
        }
        if (left == 1)
            printf("rank %d of %d, %d hosts\n", mc_rank(comm), mc_size(comm), count_hosts(comm));
        if (find_flag(argv, "--hold"))
            read_until(EOF);
        check(mc_comm_destroy(comm));
    }
    return EXIT_SUCCESS;
}
