/* Stands in for libnvidia-ml.so.1. Each line of /etc/fake-gpus is a GPU: its MiB, an Xid or 0, and its name.
   Each line of /etc/fake-gpu-use is its utilization. A busy one has a quarter of its memory in use. */
#include <stdio.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, DRIVER_NOT_LOADED = 9, TIMEOUT = 10, MOST_GPUS = 16 };

typedef struct { unsigned long long mebibytes, xid, told; char name[96]; } Gpu;
typedef struct { Gpu *device; unsigned long long type, data; unsigned int instance, compute_instance; } Event;

static Gpu gpus[MOST_GPUS];
static unsigned int count;

static int load(void) {
    FILE *file = fopen("/etc/fake-gpus", "r");
    if (!file) return DRIVER_NOT_LOADED;
    count = 0;
    for (Gpu *gpu = gpus; count < MOST_GPUS; gpu++, count++)
        if (fscanf(file, "%llu %llu %95[^\n]", &gpu->mebibytes, &gpu->xid, gpu->name) != 3) break;
    fclose(file);
    return SUCCESS;
}

int nvmlInitWithFlags(unsigned int flags) { return load(); }
int nvmlDeviceGetCount_v2(unsigned int *out) { int result = load(); *out = count; return result; }
int nvmlDeviceGetHandleByIndex_v2(unsigned int index, Gpu **out) { *out = &gpus[index]; return SUCCESS; }
int nvmlDeviceGetName(Gpu *gpu, char *out, unsigned int size) { snprintf(out, size, "%s", gpu->name); return SUCCESS; }
int nvmlDeviceGetCudaComputeCapability(Gpu *gpu, int *major, int *minor) { *major = 8; *minor = 0; return SUCCESS; }
int nvmlEventSetCreate(void **out) { *out = gpus; return SUCCESS; }
int nvmlDeviceRegisterEvents(Gpu *gpu, unsigned long long types, void *set) { return SUCCESS; }

int nvmlDeviceGetUUID(Gpu *gpu, char *out, unsigned int size) {
    snprintf(out, size, "GPU-fake-%d", (int)(gpu - gpus));
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(Gpu *gpu, unsigned int *compute_memory) {
    FILE *file = fopen("/etc/fake-gpu-use", "r");
    if (!file) return NOT_SUPPORTED;
    int found = 1;
    for (Gpu *each = gpus; each <= gpu && found; each++) found = fscanf(file, "%u", compute_memory) == 1;
    fclose(file);
    return found ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMemoryInfo(Gpu *gpu, unsigned long long *total_free_used) {
    unsigned int use[2] = {0};
    nvmlDeviceGetUtilizationRates(gpu, use);
    total_free_used[0] = gpu->mebibytes << 20;
    total_free_used[2] = use[0] ? total_free_used[0] / 4 : 0;
    total_free_used[1] = total_free_used[0] - total_free_used[2];
    return SUCCESS;
}

/* As with the driver, an event comes once. */
int nvmlEventSetWait_v2(void *set, Event *event, unsigned int milliseconds) {
    for (Gpu *gpu = gpus; gpu < gpus + count; gpu++)
        if (gpu->xid != gpu->told) {
            *event = (Event){gpu, 8, gpu->told = gpu->xid};
            return SUCCESS;
        }
    return TIMEOUT;
}
