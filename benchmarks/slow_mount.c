/* Preloaded, it makes each open of a shard wait for OPEN_MS milliseconds, as a network mount does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static atomic_int waiting;
atomic_int most_waiting;

static void wait_if_shard(const char *path) {
    if (!strstr(path, ".tfrecord")) return;
    int now = ++waiting;
    if (now > most_waiting) most_waiting = now;
    usleep(1000 * atof(getenv("OPEN_MS")));
    waiting--;
}

#define DELAY(name)                                                           \
    int name(const char *path, int flags, ...) {                              \
        int (*real)(const char *, int, ...) = dlsym(RTLD_NEXT, #name);        \
        va_list rest;                                                         \
        va_start(rest, flags);                                                \
        int mode = va_arg(rest, int);                                         \
        va_end(rest);                                                         \
        wait_if_shard(path);                                                  \
        return real(path, flags, mode);                                       \
    }
DELAY(open)
DELAY(open64)
