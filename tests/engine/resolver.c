/* A getaddrinfo for LD_PRELOAD. No name reaches real DNS; a name's first label says what happens.

   slow-MS   answers after that many milliseconds    missing   doesn't exist
   again-N   fails for the moment, N times           both      127.0.0.1, then 127.0.0.2
   second    127.0.0.2                               others    127.0.0.1

   Each lookup appends "NAME COUNT" to the file $LOOKUP_LOG, where COUNT are in progress. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef int (*lookup)(const char *, const char *, const struct addrinfo *, struct addrinfo **);

static atomic_int in_progress, temporary_failures;

static void note(const char *name, int count) {
    int log = open(getenv("LOOKUP_LOG"), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (log >= 0) {
        dprintf(log, "%s %d\n", name, count);
        close(log);
    }
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
    lookup real = (lookup)dlsym(RTLD_NEXT, "getaddrinfo");
    struct addrinfo numeric = hints ? *hints : (struct addrinfo){0};
    numeric.ai_flags = (numeric.ai_flags & AI_PASSIVE) | AI_NUMERICHOST;
    if (real(name, service, &numeric, found) == 0)
        return 0;
    if (!name)
        return EAI_NONAME;

    int number, wants_v4 = numeric.ai_family != AF_INET6, count = ++in_progress;
    if (wants_v4)
        note(name, count);
    if (sscanf(name, "slow-%d", &number) == 1)
        usleep(number * 1000);
    --in_progress;
    if (!wants_v4 || strncmp(name, "missing", 7) == 0)
        return EAI_NONAME;
    if (sscanf(name, "again-%d", &number) == 1 && temporary_failures++ % (number + 1) < number)
        return EAI_AGAIN;

    int error = real(strncmp(name, "second", 6) ? "127.0.0.1" : "127.0.0.2", service, &numeric, found);
    if (!error && strncmp(name, "both", 4) == 0)
        real("127.0.0.2", service, &numeric, &(*found)->ai_next);
    return error;
}
