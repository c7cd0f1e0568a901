#include "cli/trace_reader.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/descriptors.h"
#include "base/error.h"
#include "monitor/files.h"

/* A write that was cut short leaves at most a part of an event and of the closing text. */
enum { LONGEST_TORN_END = 4096, DEEPEST = 200 };

typedef struct {
    gzFile file;
    int next;   /* byte, or EOF */
    char *text; /* of what has been taken, without spaces */
    size_t length;
    size_t capacity;
    event_t event;
    size_t event_capacity;
    bool has_events;
    bool out_of_memory;
} reader_t;

member_t *member_of(const event_t *event, const char *name) {
    size_t length = strlen(name);
    for (member_t *member = event->members; member < event->members + event->count; member++) {
        if (strncmp(member->key + 1, name, length) == 0 && strcmp(member->key + 1 + length, "\"") == 0) return member;
    }
    return NULL;
}

/* ---- JSON. Each gives false unless a whole one follows. ---- */

static void put(reader_t *reader, const char *bytes, size_t size) {
    if (reader->length + size > reader->capacity) {
        char *grown = realloc(reader->text, 2 * reader->capacity + 4096);
        reader->out_of_memory = reader->out_of_memory || grown == NULL;
        if (grown == NULL) return;
        reader->text = grown;
        reader->capacity = 2 * reader->capacity + 4096;
    }
    memcpy(reader->text + reader->length, bytes, size);
    reader->length += size;
}

static char advance(reader_t *reader) {
    char byte = (char)reader->next;
    reader->next = gzgetc(reader->file);
    return byte;
}

static int peek(reader_t *reader) {
    while (reader->next == ' ' || reader->next == '\n' || reader->next == '\r' || reader->next == '\t')
        (void)advance(reader);
    return reader->next;
}

static bool skip(reader_t *reader, char wanted) {
    return peek(reader) == wanted && advance(reader) == wanted;
}

static bool take(reader_t *reader, char wanted) {
    if (!skip(reader, wanted)) return false;
    put(reader, &wanted, 1);
    return true;
}

/* Kernels' names come as their compilers wrote them, so what JSON forbids in a string is escaped here. */
static void take_character(reader_t *reader) {
    char bytes[5] = {advance(reader)};
    for (int i = 1; i < 4 && (unsigned char)bytes[0] >= 0x80 && reader->next >= 0x80 && reader->next < 0xC0; i++)
        bytes[i] = advance(reader);
    size_t length = weir__text_printable_length(bytes);
    if (length > 0 && bytes[length] == '\0') {
        put(reader, bytes, length);
        return;
    }
    char quoted[40] = "\"\\u0000\"";
    if (bytes[0] != '\0') weir__text_quote(quoted, sizeof quoted, bytes);
    put(reader, quoted + 1, strlen(quoted) - 2);
}

static void take_escape(reader_t *reader) {
    char escape[6] = {advance(reader)};
    size_t length = 1;
    bool is_known = reader->next > 0 && strchr("\"\\/bfnrtu", reader->next) != NULL;
    if (is_known) escape[length++] = advance(reader);
    while (escape[1] == 'u' && length < sizeof escape && isxdigit(reader->next)) escape[length++] = advance(reader);
    put(reader, "\\", !is_known || (escape[1] == 'u' && length < sizeof escape));
    put(reader, escape, length);
}

/* PyTorch leaves quotes in a name as they are, so one ends the string only where the JSON can go on. */
static bool take_quote(reader_t *reader) {
    size_t spaces = 0;
    for ((void)advance(reader); reader->next == ' '; (void)advance(reader)) spaces++;
    bool ends = reader->next <= 0 || strchr(",:]}\t\r\n", reader->next) != NULL;
    put(reader, ends ? "\"" : "\\\"", ends ? 1 : 2);
    while (!ends && spaces-- > 0) put(reader, " ", 1);
    return ends;
}

static bool take_string(reader_t *reader) {
    if (!take(reader, '"')) return false;
    while (reader->next != EOF) {
        if (reader->next == '\\') {
            take_escape(reader);
        } else if (reader->next != '"') {
            take_character(reader);
        } else if (take_quote(reader)) {
            return true;
        }
    }
    return false;
}

/* Of a word that strtod takes. */
static bool is_json_number(const char *word) {
    const char *digits = word + (word[0] == '-');
    const char *point = strchr(word, '.');
    return isdigit((unsigned char)digits[0]) && !(digits[0] == '0' && isdigit((unsigned char)digits[1])) &&
           strpbrk(word, "xX") == NULL && (point == NULL || isdigit((unsigned char)point[1]));
}

/* A number or a word. Profilers also write NaN and its like, which become strings. */
static bool take_word(reader_t *reader) {
    char word[512];
    size_t length = 0;
    while (length + 1 < sizeof word &&
           (isalnum(reader->next) || (reader->next > 0 && strchr("+-.", reader->next) != NULL)))
        word[length++] = advance(reader);
    word[length] = '\0';
    char *end = word;
    if (length > 0) (void)strtod(word, &end);
    bool is_number = length > 0 && *end == '\0';
    if (!is_number && strcmp(word, "true") != 0 && strcmp(word, "false") != 0 && strcmp(word, "null") != 0)
        return false;
    bool quoted = is_number && !is_json_number(word);
    put(reader, "\"", quoted);
    put(reader, word, length);
    put(reader, "\"", quoted);
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): to a depth of DEEPEST */
static bool take_value(reader_t *reader, int depth) {
    int first = peek(reader);
    if (first != '{' && first != '[') return first == '"' ? take_string(reader) : take_word(reader);
    char last = first == '{' ? '}' : ']';
    if (depth == DEEPEST || !take(reader, (char)first) || take(reader, last)) return depth < DEEPEST;
    do {
        if (first == '{' && !(take_string(reader) && take(reader, ':'))) return false;
        if (!take_value(reader, depth + 1)) return false;
    } while (take(reader, ','));
    return take(reader, last);
}

/* Leaves the key, or the value, in the text as a string of C's. */
static bool take_key(reader_t *reader) {
    bool whole = take_string(reader) && skip(reader, ':');
    put(reader, "", 1);
    return whole && !reader->out_of_memory;
}

static bool take_whole_value(reader_t *reader) {
    bool whole = take_value(reader, 0);
    put(reader, "", 1);
    return whole && !reader->out_of_memory;
}

/* ---- Traces ---- */

static bool list_members(reader_t *reader, size_t count) {
    if (count > reader->event_capacity) {
        member_t *grown = reallocarray(reader->event.members, count, sizeof *grown);
        reader->out_of_memory = grown == NULL;
        if (grown == NULL) return false;
        reader->event.members = grown;
        reader->event_capacity = count;
    }
    const char *at = reader->text;
    for (reader->event.count = 0; reader->event.count < count; at = strchr(at, '\0') + 1) {
        const char *key = at;
        at = strchr(at, '\0') + 1;
        reader->event.members[reader->event.count++] = (member_t){key, at};
    }
    return true;
}

static bool take_event(reader_t *reader) {
    size_t count = 0;
    reader->length = 0;
    if (!skip(reader, '{')) return false;
    for (; peek(reader) != '}'; count++) {
        if ((count > 0 && !skip(reader, ',')) || !take_key(reader) || !take_whole_value(reader)) return false;
    }
    return skip(reader, '}') && list_members(reader, count);
}

/* Other files are bare arrays too. */
static bool take_events(reader_t *reader, bool bare, event_fn visit, void *arg) {
    if (!skip(reader, '[')) return false;
    reader->has_events = !bare || peek(reader) == ']';
    while (!skip(reader, ']')) {
        if (!take_event(reader)) return false;
        if (!reader->has_events && member_of(&reader->event, "ph") == NULL) return false;
        reader->has_events = true;
        visit(&reader->event, arg);
        reader->length = 0;
        if (!skip(reader, ',')) return skip(reader, ']');
    }
    return true;
}

static bool take_document(reader_t *reader, json_t *header, event_fn visit, void *arg) {
    for (const char *mark = "\xEF\xBB\xBF"; *mark != '\0' && reader->next == (unsigned char)*mark; mark++)
        (void)advance(reader);
    if (peek(reader) == '[') return take_events(reader, true, visit, arg);
    for (bool valid = skip(reader, '{'); valid;) {
        reader->length = 0;
        if (!take_key(reader)) return false;
        size_t key_size = reader->length;
        if (strcmp(reader->text, "\"traceEvents\"") == 0) {
            valid = take_events(reader, false, visit, arg);
        } else if ((valid = take_whole_value(reader)) && header != NULL) {
            reader->text[key_size - 2] = '\0';
            (void)json_object_set_new(header, reader->text + 1,
                                      json_loads(reader->text + key_size, JSON_DECODE_ANY, NULL));
        }
        if (valid && !skip(reader, ',')) return skip(reader, '}');
    }
    return false;
}

/* Whether no event follows the place where the JSON broke off. */
static bool is_torn_end(reader_t *reader) {
    char rest[LONGEST_TORN_END];
    size_t size = 0;
    while (reader->next != EOF && size < sizeof rest) rest[size++] = advance(reader);
    return reader->next == EOF && memmem(rest, size, "\"ph\"", 4) == NULL;
}

static weir_status_t parse(reader_t *reader, const char *path, json_t *header, event_fn visit, void *arg,
                           bool *out_cut) {
    (void)advance(reader);
    int first = reader->next;
    *out_cut = !take_document(reader, header, visit, arg);
    long long place = gztell(reader->file) - 1;
    bool is_wide = first == 0xFF || first == 0xFE || reader->next == 0;
    bool ends_well = reader->has_events && (peek(reader) == EOF || is_torn_end(reader));
    int error = Z_OK;
    const char *reason = gzerror(reader->file, &error);
    if (reader->out_of_memory) return WEIR__NO_MEMORY("an event");
    if (error == Z_ERRNO) return weir__file_failure("read", path, errno);
    if (error != Z_OK && error != Z_BUF_ERROR)
        return WEIR__INVALID("\"%s\" cannot be unpacked: %s", path,
                             strrchr(reason, ':') != NULL ? strrchr(reason, ':') + 2 : reason);
    if (!reader->has_events)
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "\"%s\" is %s", path,
                          first == EOF ? "empty"
                          : is_wide    ? "no trace in UTF-8; if it is UTF-16, convert it first"
                                       : "no trace: it has no traceEvents");
    return ends_well ? WEIR_OK : WEIR__INVALID("\"%s\" is not JSON from byte %lld on", path, place);
}

weir_status_t read_trace(const char *path, json_t *header, event_fn visit, void *arg, bool *out_cut) {
    struct stat file = {0};
    int descriptor = weir__open(path, O_RDONLY);
    if (descriptor < 0) return weir__file_failure("read", path, errno);
    (void)fstat(descriptor, &file);
    reader_t reader = {.file = S_ISREG(file.st_mode) ? gzdopen(descriptor, "r") : NULL};
    if (reader.file == NULL) {
        (void)close(descriptor);
        return S_ISREG(file.st_mode) ? WEIR__NO_MEMORY("a trace")
                                     : WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "\"%s\" is not a regular file", path);
    }
    weir_status_t status = parse(&reader, path, header, visit, arg, out_cut);
    (void)gzclose(reader.file);
    free(reader.text);
    free(reader.event.members);
    return status;
}
