/* Graph capture. The rules are those that CUDA's and ACL's manuals share; each library gives them its codes. */
#include <pthread.h>
#include <stdlib.h>

#include "engine.h"

enum { GLOBAL, THREAD_LOCAL, RELAXED };
enum { MOST_GRAPHS = 1 << 16 };

typedef struct node {
    struct node *next;
    struct node *previous;
    struct node *after[2];
    fake_command_t command;
    bool joined;
} node_t;

/* Never freed, like streams and events. */
struct fake_graph {
    struct fake_graph *next;
    int device;
    int mode;
    pthread_t thread;
    fake_stream_t *origin; /* NULL once it has ended */
    bool invalid;
    bool alive;
    node_t *first;
    node_t *last;
    uint64_t streams;
    int number;
};

static fake_graph_t *graphs;
static bool numbers_in_use[MOST_GRAPHS];
static _Thread_local int thread_mode;

int fake_exchange_mode(int mode) {
    FAKE_REQUIRE(mode >= GLOBAL && mode <= RELAXED);
    int before = thread_mode;
    thread_mode = mode;
    return before;
}

int fake_thread_mode(void) {
    return thread_mode;
}

int fake_violate(fake_graph_t *capture, fake_violation_t what) {
    fake_count("violations");
    if (capture != NULL && capture->origin != NULL && fake_capture_rules.invalidates[what]) capture->invalid = true;
    return fake_capture_rules.codes[what];
}

int fake_check_unsafe(void) {
    for (fake_graph_t *capture = graphs; capture != NULL && thread_mode != RELAXED; capture = capture->next) {
        if (capture->origin == NULL || capture->mode == RELAXED) continue;
        if (pthread_equal(capture->thread, pthread_self()) || (capture->mode == GLOBAL && thread_mode == GLOBAL))
            return fake_violate(capture, FAKE_WRONG_MODE);
    }
    return 0;
}

int fake_capture_state(const fake_stream_t *stream) {
    return stream->capture == NULL ? 0 : stream->capture->invalid ? 2 : 1;
}

bool fake_is_capturing(const fake_graph_t *graph) {
    return graph != NULL && graph->origin != NULL;
}

static int take_in(fake_graph_t *capture, fake_stream_t *stream) {
    weir_sim_stats_t *stats = &fake_devices[stream->device].stats;
    if (fake_capture_rules.out_of_streams != 0) {
        if (fake_settings.max_streams > 0 && stats->live_streams >= fake_settings.max_streams)
            return fake_capture_rules.out_of_streams;
        stats->live_streams++;
        capture->streams++;
    }
    stream->capture = capture;
    stream->last_node = NULL;
    return 0;
}

int fake_capture_begin(fake_stream_t *stream, int mode) {
    if (stream == fake_devices[stream->device].default_stream) return fake_violate(NULL, FAKE_DEFAULT_STREAM);
    if (stream->capture != NULL) return fake_violate(NULL, FAKE_STREAM_CAPTURED);
    if (fake_refusal(stream) != 0) return fake_refusal(stream);
    fake_graph_t *capture = calloc(1, sizeof *capture);
    FAKE_REQUIRE(capture != NULL && mode >= GLOBAL && mode <= RELAXED);
    if (fake_settings.capture_mode != 0) mode = fake_settings.capture_mode - 1;
    *capture = (fake_graph_t){graphs, stream->device, mode, pthread_self(), .origin = NULL};
    graphs = capture;
    int code = take_in(capture, stream);
    capture->alive = code == 0;
    if (code != 0) return code;
    capture->origin = stream;
    for (capture->number = 1; numbers_in_use[capture->number];) capture->number++;
    numbers_in_use[capture->number] = true;
    return 0;
}

int fake_graph_number(const void *graph) {
    const fake_graph_t *found = graphs;
    while (found != NULL && found != graph) found = found->next;
    return found != NULL ? found->number : 0;
}

static int add_node(fake_stream_t *stream, fake_command_t command, node_t *source) {
    fake_graph_t *capture = stream->capture;
    if (capture->invalid) return fake_capture_rules.codes[FAKE_INVALIDATED];
    node_t *node = calloc(1, sizeof *node);
    FAKE_REQUIRE(node != NULL);
    *node = (node_t){NULL, capture->last, {stream->last_node, source}, command, false};
    *(capture->last != NULL ? &capture->last->next : &capture->first) = node;
    stream->last_node = capture->last = node;
    fake_count("captured");
    return 0;
}

int fake_capture_command(fake_stream_t *stream, fake_command_t command) {
    return add_node(stream, command, NULL);
}

int fake_capture_record(fake_stream_t *stream, fake_event_t *event) {
    int code = add_node(stream, (fake_command_t){.kind = FAKE_RECORD}, NULL);
    if (code != 0) return code;
    event->capture = stream->capture;
    event->node = stream->last_node;
    event->swallowed = !pthread_equal(stream->capture->thread, pthread_self());
    return 0;
}

int fake_capture_wait(fake_stream_t *stream, const fake_event_t *event) {
    if (!fake_is_capturing(event->capture)) return fake_violate(stream->capture, FAKE_OUTSIDE_EVENT);
    if (stream == fake_devices[stream->device].default_stream) return fake_violate(event->capture, FAKE_DEFAULT_STREAM);
    int code = stream->capture == NULL ? take_in(event->capture, stream) : 0;
    if (code == 0 && stream->capture != event->capture) code = fake_violate(stream->capture, FAKE_TWO_CAPTURES);
    return code != 0 ? code : add_node(stream, (fake_command_t){.kind = FAKE_WAIT}, event->node);
}

static bool is_joined(const fake_graph_t *capture) {
    if (capture->origin->last_node != NULL) ((node_t *)capture->origin->last_node)->joined = true;
    for (const node_t *node = capture->last; node != NULL; node = node->previous) {
        if (!node->joined) return false;
        for (int i = 0; i < 2; i++) {
            if (node->after[i] != NULL) node->after[i]->joined = true;
        }
    }
    return true;
}

static void let_streams_go(fake_graph_t *capture) {
    for (fake_stream_t *stream = fake_streams; stream != NULL; stream = stream->next) {
        if (stream->capture == capture) stream->capture = NULL;
    }
    capture->origin = NULL;
}

int fake_capture_end(fake_stream_t *stream, fake_graph_t **out) {
    fake_graph_t *capture = stream->capture;
    if (capture == NULL || capture->origin != stream) return fake_violate(NULL, FAKE_NOT_THE_ORIGIN);
    bool strayed = capture->mode != RELAXED && !pthread_equal(capture->thread, pthread_self());
    int code = strayed               ? fake_capture_rules.codes[FAKE_WRONG_THREAD]
               : capture->invalid    ? fake_capture_rules.codes[FAKE_INVALIDATED]
               : !is_joined(capture) ? fake_capture_rules.codes[FAKE_UNJOINED]
                                     : 0;
    let_streams_go(capture);
    if (code != 0) fake_graph_destroy(capture);
    *out = code == 0 ? capture : NULL;
    return code;
}

/* The order of capture is one in which the nodes may run. */
int fake_graph_launch(fake_graph_t *graph, fake_stream_t *stream) {
    FAKE_REQUIRE(graph->alive && graph->origin == NULL && graph->device == stream->device);
    if (stream->capture != NULL) return fake_violate(stream->capture, FAKE_STREAM_CAPTURED);
    int code = fake_refusal(stream);
    for (const node_t *node = graph->first; node != NULL && code == 0; node = node->next) {
        fake_command_t command = node->command;
        command.graph = graph;
        if (command.kind != FAKE_RECORD && command.kind != FAKE_WAIT) code = fake_enqueue(stream, command);
    }
    return code;
}

bool fake_runs_graph(const fake_stream_t *stream, const fake_graph_t *graph) {
    for (const fake_command_t *command = stream->head; command != NULL; command = command->next) {
        if (!command->dropped && command->graph != NULL && (graph == NULL || command->graph == graph)) return true;
    }
    return false;
}

void fake_graph_destroy(fake_graph_t *graph) {
    FAKE_REQUIRE(graph->alive && graph->origin == NULL);
    for (const fake_stream_t *stream = fake_streams; stream != NULL; stream = stream->next)
        FAKE_REQUIRE(!fake_runs_graph(stream, graph));
    graph->alive = numbers_in_use[graph->number] = false;
    fake_devices[graph->device].stats.live_streams -= graph->streams;
}

uint64_t fake_live_graphs(void) {
    uint64_t count = 0;
    for (const fake_graph_t *graph = graphs; graph != NULL; graph = graph->next) count += graph->alive;
    return count;
}

void fake_forget_graphs(void) {
    for (fake_graph_t *graph = graphs; graph != NULL; graph = graph->next) {
        let_streams_go(graph);
        graph->alive = numbers_in_use[graph->number] = false;
    }
}
