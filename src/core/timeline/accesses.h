/* The memory that a timeline's pending work touches, as far as Weir has been told. An upload must not overtake a write
 * to its source, and memory must not be unregistered under a use.
 *
 * Submitters only append. Whoever looks for a write builds the index for that. */
#ifndef WEIR_CORE_TIMELINE_ACCESSES_H
#define WEIR_CORE_TIMELINE_ACCESSES_H

#include "core/timeline/timeline.h"

/* Makes room for an operation's, so that publishing it cannot fail; or sets the error. */
bool weir__accesses_reserve_locked(weir__timeline_t *timeline, size_t count);

/* Uses that room for the timeline's last work, or with NULL gives it up. */
void weir__accesses_add_locked(weir__timeline_t *timeline, const weir_access_t *accesses, size_t count);

/* Behind the last work that touches the range, which is not empty. It does not retain the timeline. */
weir__sync_point_t weir__last_access_locked(weir__timeline_t *timeline, weir__range_t range);

/* The first part of the range that work has yet to write, or an empty one. False if there is no memory to find out. */
bool weir__first_write_locked(weir__timeline_t *timeline, weir__range_t range, weir__range_t *out);

#endif
