// Preloaded into a broker, this makes a sync take as long as a disk of SLOW_DISK_BYTES_PER_S would need for what the
// calling thread has written since its last one.

#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int fdatasync(int descriptor) {
    static __thread unsigned long long synced_bytes;
    unsigned long long written_bytes;
    FILE *counters = fopen("/proc/thread-self/io", "r");
    const char *rate = getenv("SLOW_DISK_BYTES_PER_S");
    if (!rate || !counters || fscanf(counters, "rchar: %*u wchar: %llu", &written_bytes) != 1) abort();
    fclose(counters);

    double seconds = (double)(written_bytes - synced_bytes) / atof(rate);
    struct timespec pause = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    synced_bytes = written_bytes;
    while (nanosleep(&pause, &pause) != 0) {}
    return (int)syscall(SYS_fdatasync, descriptor);
}
