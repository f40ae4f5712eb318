/* The calls of libcuda.so.1 that placement makes, for a node with FAKE_GPUS devices.
 *
 * The UUID of device d is 16 bytes of FAKE_FIRST + d. As with the real driver, CUDA_VISIBLE_DEVICES lists
 * numbers or the starts of UUIDs, gives the order, and ends at its first invalid entry.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101, MOST = 16 };

static int visible[MOST], count;

static int number(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

static int find(const char *entry) {
    for (int device = 0; device < number("FAKE_GPUS"); device++) {
        char index[12], uuid[48] = "GPU-";
        sprintf(index, "%d", device);
        for (int i = 0; i < 16; i++)
            sprintf(uuid + strlen(uuid), i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x",
                    number("FAKE_FIRST") + device);
        if (!strcmp(entry, index) || (strlen(entry) > 4 && !strncmp(entry, uuid, strlen(entry))))
            return device;
    }
    return -1;
}

int cuInit(unsigned flags) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    count = 0;
    if (list)
        for (char *entry = strtok(strdup(list), ","); entry && find(entry) >= 0; entry = strtok(NULL, ","))
            visible[count++] = find(entry);
    else
        for (; count < number("FAKE_GPUS"); count++) visible[count] = count;
    return count ? SUCCESS : NO_DEVICE;
}

int cuDeviceGetCount(int *result) {
    *result = count;
    return count ? SUCCESS : NOT_INITIALIZED;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return ordinal < count ? SUCCESS : INVALID_DEVICE;
}

int cuDeviceGetUuid_v2(char *uuid, int device) {
    memset(uuid, number("FAKE_FIRST") + visible[device], 16);
    return SUCCESS;
}

int cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, size, "Fake GPU");
    return SUCCESS;
}

/* FAKE_MIB mebibytes, or 80 GiB, and one less for each device after the first. */
int cuDeviceTotalMem_v2(size_t *bytes, int device) {
    *bytes = (size_t)((number("FAKE_MIB") ? number("FAKE_MIB") : 81920) - visible[device]) << 20;
    return SUCCESS;
}
