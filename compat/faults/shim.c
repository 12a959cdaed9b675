// Preloaded into a node, this gives it a wall clock, routes and a disk that the harness controls: see machine.py.
//
// FAULTS_CONTROL names a file that holds a `struct control`, and FAULTS_BOOT_ID one that stands in for the kernel's.
// FAULTS_DATA is the node's data directory, and FAULTS_DURABLE gets what a power loss would leave of it: each file's
// bytes and each directory's entries as of their last sync, under a key that survives a rename. The first key is "root".

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK_BYTES = 4096, READ_BYTES = 16 * BLOCK_BYTES, KEY_BYTES = 64, LOCKS = 251 };

struct control {
    int64_t clock_shift_s;
    uint64_t shifted_readings;
    uint16_t routes[65536]; // For each port, the one to connect to in its place, or 0.
};

struct block {
    struct block *next;
    off_t position;
    size_t size;
    char bytes[BLOCK_BYTES];
};

static volatile struct control *control;
static const char *data, *boot_id;
static int durable;
// Two syncs of one file must not overtake each other here.
static pthread_mutex_t locks[LOCKS];

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "the fault harness's shim cannot %s: %s\n", what, strerror(errno));
        abort();
    }
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    static int (*real)(clockid_t, struct timespec *);
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, time);
    if (result == 0 && control && control->clock_shift_s && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) {
        time->tv_sec += control->clock_shift_s;
        control->shifted_readings++;
    }
    return result;
}

int connect(int socket, __CONST_SOCKADDR_ARG address, socklen_t size) {
    struct sockaddr_in routed;
    const void *target = address.__sockaddr__;
    if (control && size >= sizeof routed && address.__sockaddr__->sa_family == AF_INET) {
        memcpy(&routed, target, sizeof routed);
        uint16_t port = control->routes[ntohs(routed.sin_port)];
        if (port) {
            routed.sin_port = htons(port);
            target = &routed;
        }
    }
    return syscall(SYS_connect, socket, target, size);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return openat64(AT_FDCWD, boot_id && !strcmp(path, "/proc/sys/kernel/random/boot_id") ? boot_id : path, flags, mode);
}

// An inode's number is soon used again, so its time of birth is part of its key.
static int identify(int directory, const char *name, struct statx *found, char key[KEY_BYTES]) {
    if (statx(directory, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, found)) return 0;
    require(found->stx_mask & STATX_BTIME, "work on a file system without times of birth");
    snprintf(key, KEY_BYTES, "%llu-%lld.%u", (unsigned long long)found->stx_ino, (long long)found->stx_btime.tv_sec,
             found->stx_btime.tv_nsec);
    return 1;
}

// What changes while `sync` runs is not promised to be durable, so both of these look first and record afterwards.
static int sync_file(const char *path, const char *key, int fd, long sync) {
    int file = open(path, O_RDONLY | O_CLOEXEC), copy = openat(durable, key, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    require(file >= 0 && copy >= 0, "open a file and its durable copy");
    struct block *changed = NULL;
    char now[READ_BYTES], before[READ_BYTES];
    off_t size = 0;
    for (ssize_t got; (got = pread(file, now, READ_BYTES, size)); size += got) {
        ssize_t had = pread(copy, before, READ_BYTES, size);
        require(got > 0 && had >= 0, "read a file and its durable copy");
        memset(before + had, 0, READ_BYTES - had);
        for (ssize_t at = 0; at < got; at += BLOCK_BYTES) {
            size_t length = got - at < BLOCK_BYTES ? got - at : BLOCK_BYTES;
            if (!memcmp(now + at, before + at, length)) continue;
            struct block *block = malloc(sizeof *block);
            require(block != NULL, "allocate");
            block->next = changed, block->position = size + at, block->size = length;
            memcpy(block->bytes, now + at, length);
            changed = block;
        }
    }
    int result = sync ? syscall(sync, fd) : 0, cause = errno;
    for (struct block *next; changed; changed = next) {
        if (result == 0) require(pwrite(copy, changed->bytes, changed->size, changed->position) >= 0, "write a copy");
        next = changed->next;
        free(changed);
    }
    if (result == 0) require(ftruncate(copy, size) == 0, "size a copy");
    close(file), close(copy);
    errno = cause;
    return result;
}

static void record_all(const char *path, const char *key, int is_directory);

// Without a `sync`, all that is below the directory is recorded too.
static int sync_directory(const char *path, const char *key, int fd, long sync) {
    char draft[KEY_BYTES + 8], child_key[KEY_BYTES], child[PATH_MAX];
    snprintf(draft, sizeof draft, "%s.new", key);
    FILE *listing = fdopen(openat(durable, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), "w");
    DIR *directory = opendir(path);
    require(listing && directory, "list a directory");
    for (struct dirent *entry; (entry = readdir(directory));) {
        struct statx found;
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
        if (!identify(dirfd(directory), entry->d_name, &found, child_key)) continue;
        fprintf(listing, "%s %s %s\n", S_ISDIR(found.stx_mode) ? "directory" : "file", child_key, entry->d_name);
        snprintf(child, sizeof child, "%s/%s", path, entry->d_name);
        if (!sync) record_all(child, child_key, S_ISDIR(found.stx_mode));
    }
    closedir(directory);
    require(fclose(listing) == 0, "write a listing");
    int result = sync ? syscall(sync, fd) : 0;
    if (result == 0) require(renameat(durable, draft, durable, key) == 0, "replace a listing");
    return result;
}

static void record_all(const char *path, const char *key, int is_directory) {
    (is_directory ? sync_directory : sync_file)(path, key, -1, 0);
}

static int sync_and_record(int fd, long sync) {
    char link[32], path[PATH_MAX] = "", key[KEY_BYTES];
    struct statx found;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    size_t length = data ? strlen(data) : 0;
    int is_data = data && readlink(link, path, sizeof path - 1) > 0 && !strncmp(path, data, length) &&
                  (path[length] == '/' || path[length] == '\0');
    if (!is_data || !identify(fd, "", &found, key)) return syscall(sync, fd);
    pthread_mutex_t *lock = &locks[found.stx_ino % LOCKS];
    pthread_mutex_lock(lock);
    int result = (S_ISDIR(found.stx_mode) ? sync_directory : sync_file)(link, path[length] ? key : "root", fd, sync);
    pthread_mutex_unlock(lock);
    return result;
}

int fsync(int fd) { return sync_and_record(fd, SYS_fsync); }

int fdatasync(int fd) { return sync_and_record(fd, SYS_fdatasync); }

__attribute__((constructor)) static void begin(void) {
    const char *control_path = getenv("FAULTS_CONTROL"), *durable_path = getenv("FAULTS_DURABLE");
    data = getenv("FAULTS_DATA"), boot_id = getenv("FAULTS_BOOT_ID");
    require(control_path && durable_path && data && boot_id, "find its variables");
    int fd = open(control_path, O_RDWR | O_CLOEXEC);
    void *mapped = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    durable = open(durable_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    require(mapped != MAP_FAILED && durable >= 0, "open its files");
    close(fd);
    control = mapped;
    // Linux shares the processors out by session, and a node that is starved of them loses its leases.
    setsid();
    require(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0, "tie the node to the harness");
    // Without a record, whatever is in the directory has long been on disk.
    if (faccessat(durable, "root", F_OK, 0)) record_all(data, "root", 1);
}
