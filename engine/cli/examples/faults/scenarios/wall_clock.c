/* Preloaded into one node: its wall clock is 8 hours ahead while the file $AHEAD_FILE exists. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *reading) {
    int result = syscall(SYS_clock_gettime, clock, reading);
    int is_wall = clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE;
    if (result == 0 && is_wall && access(getenv("AHEAD_FILE"), F_OK) == 0)
        reading->tv_sec += 8 * 3600;
    return result;
}
