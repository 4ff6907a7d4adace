/* Preloaded into a node. While the file $SLOW_DISK exists every sync takes 0.3 to 3 s, and while
   $FULL_DISK exists every sync fails, as on a full disk that copies on write. */
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int exists(const char *variable) { return getenv(variable) && !access(getenv(variable), F_OK); }

static int sync_badly(long call, int file) {
    static unsigned count;
    if (exists("FULL_DISK")) return errno = ENOSPC, -1;
    if (exists("SLOW_DISK")) usleep(300000 * (1 + (getpid() + 7 * count++) % 10));
    return syscall(call, file);
}

int fsync(int file) { return sync_badly(SYS_fsync, file); }
int fdatasync(int file) { return sync_badly(SYS_fdatasync, file); }
