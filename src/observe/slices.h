/* Turns records into Trace Event JSON, placing each stream's work by the device's clock. One thread uses it. */
#ifndef WEIR_OBSERVE_SLICES_H
#define WEIR_OBSERVE_SLICES_H

#include "observe/record.h"
#include "observe/trace_file.h"

/* The most records that wait for the writer, and again the most that wait there for their work to end. */
enum { WEIR__MOST_RECORDS = 65536 };

typedef struct weir__slices weir__slices_t;

/* Takes over the file, unless it gives NULL. `*progress` counts the slices that it has written. */
weir__slices_t *weir__slices_create(weir__driver_t *driver, weir__trace_file_t *file, _Atomic uint64_t *progress);

/* Takes over what the records hold. `dropped` is how many more there would have been. */
void weir__slices_add(weir__slices_t *slices, const weir__trace_entry_t *records, size_t count, uint64_t dropped);

/* Writes the work that has ended. It calls the vendor. True if none is left. */
bool weir__slices_advance(weir__slices_t *slices);

/* Gives back the events that it keeps between slices. Nothing may be pending. */
void weir__slices_rest(weir__slices_t *slices);

/* Writes the rest with host times, and frees it. Makes no vendor call. Gives the first failure to write. */
weir_status_t weir__slices_end(weir__slices_t *slices, uint64_t *out_dropped);

#endif
