#include "observe/past_leases.h"

bool weir__past_leases_add(weir__past_leases_t *leases, uint64_t handle, weir__line_t *line) {
    if (weir__line_is_settled(line)) return true;
    size_t index = leases->count++ % WEIR__MOST_LEASES;
    weir__clock_t **clock = &leases->latest[index].clock;
    if (*clock != NULL && !weir__clock_join(&leases->earlier, *clock, NULL)) return false;
    weir__vector_clock_release((weir__vector_clock_t *)*clock);
    *clock = NULL;
    leases->latest[index].handle = handle;
    return weir__clock_join(clock, NULL, line);
}

const weir__clock_t *weir__past_leases_find(const weir__past_leases_t *leases, uint64_t handle) {
    for (uint64_t age = 1; age <= weir__min(leases->count, WEIR__MOST_LEASES); age++) {
        size_t index = (leases->count - age) % WEIR__MOST_LEASES;
        if (leases->latest[index].handle == handle) return leases->latest[index].clock;
    }
    return leases->earlier;
}

void weir__past_leases_free(weir__past_leases_t *leases) {
    for (size_t i = 0; i < WEIR__MOST_LEASES; i++)
        weir__vector_clock_release((weir__vector_clock_t *)leases->latest[i].clock);
    weir__vector_clock_release((weir__vector_clock_t *)leases->earlier);
}
