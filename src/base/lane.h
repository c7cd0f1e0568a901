/* Lanes: small numbers that threads have to themselves, to index state that then needs no atomic exchange. */
#ifndef WEIR_BASE_LANE_H
#define WEIR_BASE_LANE_H

/* A thread that finds none free, or is exiting, gets the common lane, which it does not have to itself. */
enum { WEIR__COMMON_LANE = 1, WEIR__LANES = 64 };

extern _Thread_local unsigned weir__this_lane; /* 0 until it is first asked for */

unsigned weir__lane_claim(void);

/* A lane passes to another thread when its own has exited, with everything that was written in it. */
static inline unsigned weir__lane(void) {
    unsigned lane = weir__this_lane;
    return lane != 0 ? lane : weir__lane_claim();
}

#endif
