#!/usr/bin/env bash
# usage: coverage_test.sh NM INJECTED_LIBRARY STATIC_LIBRARY...
# Every function that the libraries import is wrapped by injector.c, or excused here.
set -euo pipefail
export LC_ALL=C
nm=$1 injected=$2
shift 2

excused=(
    # They compute, and ask the system for nothing.
    environ gai_strerror getenv inet_ntop inet_pton memchr memcmp memcpy memmove mempcpy memset
    qsort qsort_r sigaddset sigemptyset sigfillset snprintf sscanf stpcpy strchr strcmp strcpy
    strcspn strerror_r strlen strncmp strnlen strpbrk strrchr strspn strstr strtod_l strtok_r strtol
    strsep strtoll strtoul strverscmp tdelete tdestroy tfind vsnprintf 'pthread_(cond|mutex)_[a-z]+' pthread_once
    # With valid arguments they cannot fail, or they give something back all the same.
    clock_gettime close dlclose dlerror eventfd_read eventfd_write geteuid getpid getppid
    pthread_detach pthread_join pthread_sigmask sched_yield shutdown sigaction sigtimedwait sysconf timerfd_settime
    # Its failure looks like the end of the file, which fopen's covers.
    fgets
    # They look for RDMA NICs and their PCI paths, and a failure counts as finding none.
    glob globfree readlink realpath
    # They write dumps, and no set-up.
    ferror fprintf fputc fputs fwrite
    # They serve checkpoints, whose own tests make the steps of a save fail.
    flock fstatat fsync iconv iconv_close iconv_open pread pwrite scandirat statx sync_file_range
    fnmatch getpwnam_r getpwuid_r getuid memmem strncasecmp strtoull
    # They end a program whose background save has failed.
    _exit fflush
    # Only in a forked child's handler, where nobody could be told.
    mprotect
    # Mostly called as the library loads, when nobody could be told.
    pthread_atfork
    # Without its handler, an exit looks like a death.
    on_exit
    # Ours, with failures that tests/ncclx and tests/device inject.
    'ncclx.*'
    # The compiler's own.
    '_[_A-Z].*'
)

symbols() {
    "$nm" --format=posix "$@" | awk 'NF > 1 { print $1 }' |
        sed -E 's/^__isoc[0-9]+_//; s/^__(.*)_chk$/\1/; s/^__wrap_//' | sort -u
}

imported=$(comm -23 <(symbols --undefined-only "$@") <(symbols --defined-only "$@"))
grep -qx socket <<<"$imported" || { echo "cannot list the libraries' imports" && exit 1; }
escaped=$(comm -23 - <(symbols --defined-only "$injected") <<<"$imported" |
    grep -Evx -f <(printf '%s\n' "${excused[@]}") || true)
[[ -z $escaped ]] || { echo "neither wrapped in injector.c nor excused in $0:" "$escaped" && exit 1; }
