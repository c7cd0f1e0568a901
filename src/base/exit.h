/* Keeps Weir's own threads out of the driver while the process exits, since drivers free their state then.
 *
 * An exit handler, which runs ahead of the driver's, waits a moment for guarded threads to leave the driver. From then
 * on they sleep at its door. */
#ifndef WEIR_BASE_EXIT_H
#define WEIR_BASE_EXIT_H

#include <stdbool.h>

/* Makes this thread one of those. */
void weir__exit_guard_thread(void);

/* For after the driver has set a device up, when it has registered most handlers of its own. */
void weir__exit_guard_arm(void);

/* Has the handler first give them a moment, for as long as `is_busy` says that the device needs them. */
void weir__exit_guard_await(bool (*is_busy)(void));

/* Around a driver call; they nest, and do nothing on other threads. Either may sleep, so hold no lock. */
void weir__exit_guard_enter(void);
void weir__exit_guard_leave(void);

/* Does what the handler would, early. The threads then sleep until the device or this thread needs them. */
void weir__exit_prepare(void);

/* For a driver that says that it is gone before the handler has run. */
void weir__exit_begin(void);

/* For a thread that is about to wait for Weir's. If it is the one that exits, from a later handler or a static
 * destructor, they go on until that returns. */
void weir__exit_resume(void);

#endif
