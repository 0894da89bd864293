/* A stand-in libnvidia-ml.so.1 for the real pynvml. cards_nvidia.py writes cards.h and the macros. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { OK, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15, VERSION_MISMATCH = 18 };
enum Fault { SOUND, LOST, HANG, CRASH };

typedef unsigned long long Bytes;
typedef struct { unsigned pid; Bytes used; unsigned gpu_instance, compute_instance; } Process;
typedef struct { Bytes total, free, used; } Memory;
typedef struct { unsigned version; Bytes total, reserved, free, used; } Memory2;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } PciInfo;

/* Lists end with a zeroed entry. A number that is zero is not reported. */
typedef struct Device {
    const char *uuid, *name, *address, *bus_id;
    unsigned index, minor, limit_mw, power_mw, capability[2];
    Bytes total_mib, used_mib;
    const Process *compute, *graphics;
    const struct Device *mig;
    enum Fault fault;
} Device;
typedef const Device *Handle;

#include "cards.h"

static const Bytes RESERVED = 400 << 20;

static int text(char *out, unsigned size, const char *value) { snprintf(out, size, "%s", value); return OK; }
static int number(unsigned *out, unsigned value) { *out = value; return OK; }
static int sensor(unsigned *out, unsigned value) { return value ? number(out, value) : NOT_SUPPORTED; }
static unsigned length(Handle list) { unsigned n = 0; while (list[n].uuid) n++; return n; }

static int pick(Handle list, unsigned at, Handle *out) {
    if (at >= length(list)) return NOT_FOUND;
    *out = list + at;
    return list[at].fault == LOST ? GPU_IS_LOST : OK;
}

static int processes(const Process *list, unsigned *room, Process *out) {
    unsigned count = 0, had = *room;
    while (list[count].pid) count++;
    *room = count;
    if (had < count) return INSUFFICIENT_SIZE;
    if (count) memcpy(out, list, count * sizeof *list);
    return OK;
}

int nvmlInitWithFlags(unsigned flags) {
    puts("The library writes to standard output.");
    fflush(stdout);
    return MISMATCH ? VERSION_MISMATCH : OK;
}
int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return text(out, size, DRIVER); }
int nvmlDeviceGetCount_v2(unsigned *out) { return number(out, length(cards)); }
int nvmlDeviceGetHandleByIndex_v2(unsigned at, Handle *out) { return pick(cards, at, out); }
int nvmlDeviceGetHandleByPciBusId_v2(const char *address, Handle *out) {
    unsigned at = 0;
    while (cards[at].uuid && strcasecmp(cards[at].address, address)) at++;
    return pick(cards, at, out);
}

int nvmlDeviceGetUUID(Handle d, char *out, unsigned size) { return text(out, size, d->uuid); }
int nvmlDeviceGetName(Handle d, char *out, unsigned size) { return text(out, size, d->name); }
int nvmlDeviceGetIndex(Handle d, unsigned *out) { return number(out, d->index); }
int nvmlDeviceGetMinorNumber(Handle d, unsigned *out) { return number(out, d->minor); }
int nvmlDeviceGetPciInfo_v3(Handle d, PciInfo *out) { return text(out->bus_id, sizeof out->bus_id, d->bus_id); }
int nvmlDeviceGetCudaComputeCapability(Handle d, unsigned *major, unsigned *minor) {
    *major = d->capability[0];
    return number(minor, d->capability[1]);
}

int nvmlDeviceGetEnforcedPowerLimit(Handle d, unsigned *out) { return sensor(out, d->limit_mw); }
int nvmlDeviceGetPowerUsage(Handle d, unsigned *out) {
    if (d->fault == CRASH) raise(SIGSEGV);
    if (d->fault == HANG) sleep(600);
    return sensor(out, d->power_mw);
}

int nvmlDeviceGetMemoryInfo(Handle d, Memory *out) {
    *out = (Memory){.total = d->total_mib << 20, .used = (d->used_mib << 20) + (MAJOR >= 510 ? RESERVED : 0)};
    return d->total_mib ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetComputeRunningProcesses_v2(Handle d, unsigned *n, Process *out) { return processes(d->compute, n, out); }
int nvmlDeviceGetGraphicsRunningProcesses_v2(Handle d, unsigned *n, Process *out) { return processes(d->graphics, n, out); }

#if MAJOR >= 510
int nvmlDeviceGetMemoryInfo_v2(Handle d, Memory2 *out) {
    *out = (Memory2){.version = out->version, .total = d->total_mib << 20, .reserved = RESERVED, .used = d->used_mib << 20};
    return d->total_mib ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Handle d, unsigned *n, Process *out) { return processes(d->compute, n, out); }
int nvmlDeviceGetGraphicsRunningProcesses_v3(Handle d, unsigned *n, Process *out) { return processes(d->graphics, n, out); }
#endif

int nvmlDeviceGetMigMode(Handle d, unsigned *current, unsigned *pending) {
    *current = *pending = 1;
    return d->mig ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetMaxMigDeviceCount(Handle d, unsigned *out) { return number(out, 7); }
int nvmlDeviceGetMigDeviceHandleByIndex(Handle d, unsigned at, Handle *out) { return pick(d->mig, at, out); }
int nvmlDeviceGetGpuInstanceId(Handle d, unsigned *out) { return number(out, d->index); }
int nvmlDeviceGetComputeInstanceId(Handle d, unsigned *out) { return number(out, 0); }
