/* Stands in for CUDA's runtime, cuBLASLt and NCCL on a host with eight H100s. It runs nothing: it checks each call, and
 * writes it to a trace as a line of JSON, which counts.py reads. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* Calls are written from now on. Of waits, only the calling thread's count. */
void recorder_start(FILE *file);

/* `format` gives the members after "call", each with a leading comma. */
__attribute__((format(printf, 2, 3))) void recorder_note(const char *call, const char *format, ...);

/* Does the same for a call that puts work on a stream. */
__attribute__((format(printf, 2, 3))) void recorder_enqueue(const char *call, const char *format, ...);

/* The host waits for the device. It counts only if work has been enqueued since the last wait. */
void recorder_wait(void);

typedef enum { MEMORY_PAGEABLE, MEMORY_PINNED, MEMORY_DEVICE } MemoryKind;

/* Returns NULL if the memory is used up. Device memory is address space that faults when it is touched. */
void *recorder_memory_alloc(MemoryKind kind, size_t bytes);

/* Returns false if `start` is not that of an allocation of this kind. */
bool recorder_memory_free(MemoryKind kind, void *start);

/* A range that no one allocation holds is pageable. */
MemoryKind recorder_memory_kind(const void *start, size_t bytes);

size_t recorder_device_bytes_free(void);

/* These are what an H100 of 80 GB reports, and about what its driver keeps of that. */
#define DEVICE_BYTES ((size_t)81090 << 20)
#define CONTEXT_BYTES ((size_t)530 << 20)
