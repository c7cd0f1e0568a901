#include "scratch.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char root[PATH_MAX / 2];
static pid_t owner;

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status;
    (void)type;
    (void)place;
    return remove(path);
}

void remove_tree(const char *path) {
    (void)nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void remove_root(void) {
    if (getpid() == owner) remove_tree(root);
}

const char *path_in(const char *directory, const char *name) {
    static char paths[16][PATH_MAX];
    static size_t next;
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", directory, name);
    return memcpy(paths[next++ % COUNT(paths)], path, sizeof path);
}

const char *fresh_path(void) {
    static unsigned count;
    char name[32];
    if (owner == 0) {
        owner = getpid();
        (void)snprintf(root, sizeof root, "%s/weir-test-XXXXXX", getenv("TMPDIR") != NULL ? getenv("TMPDIR") : "/tmp");
        assert_non_null(mkdtemp(root));
        assert_int_equal(atexit(remove_root), 0);
    }
    (void)snprintf(name, sizeof name, "%u", ++count);
    return path_in(root, name);
}

void write_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

json_t *read_json(const char *path) {
    static json_t *kept[4];
    static size_t next;
    json_error_t error;
    json_t **place = &kept[next++ % COUNT(kept)];
    json_decref(*place);
    *place = json_load_file(path, JSON_REJECT_DUPLICATES, &error);
    if (*place == NULL) fail_msg("%s, line %d: %s", path, error.line, error.text);
    return *place;
}

const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text != NULL ? text : "";
}

double number_at(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : -1;
}

/* With the runtime closed first, since a sanitizer lets no child of several threads start one. */
int in_a_child(void (*run)(const char *path), const char *path) {
    int status = 0;
    (void)rig_teardown(NULL);
    eventually(count_threads("weir") == 0);
    (void)fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        (void)setenv("CMOCKA_TEST_ABORT", "1", 1);
        rig.runtime = (weir_runtime_t){0};
        run(path);
        exit(EXIT_SUCCESS);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    (void)rig_setup(NULL);
    return status;
}
