#include "monitor/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#include "base/descriptors.h"
#include "base/error.h"
#include "base/paths.h"

/* Unix times keep their microseconds. */
#define FORMAT (JSON_INDENT(2) | JSON_REAL_PRECISION(16))

weir_status_t weir__file_failure(const char *what, const char *path, int error) {
    char reason[128];
    weir__error_set(0, "cannot %s \"%s\": %s", what, path, uv_strerror_r(-error, reason, sizeof reason));
    errno = error;
    return WEIR_ERROR_UNAVAILABLE;
}

weir_status_t weir__path_join(char out[PATH_MAX], const char *directory, const char *name) {
    if (strlen(directory) + strlen(name) + 2 > PATH_MAX)
        return WEIR__FAIL(WEIR_ERROR_UNAVAILABLE, "the path \"%.200s...\" is too long", directory);
    out[0] = '\0';
    weir__text_append(out, PATH_MAX, "%s/%s", directory, name);
    return WEIR_OK;
}

weir_status_t weir__make_directories(const char *path) {
    char partial[PATH_MAX];
    weir_status_t status = weir__path_join(partial, path, "");
    for (char *slash = partial; status == WEIR_OK && (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        struct stat found;
        *slash = '\0';
        int error = mkdir(partial, 0777) == 0 ? 0 : errno;
        if (stat(partial, &found) == 0) error = S_ISDIR(found.st_mode) ? 0 : ENOTDIR;
        if (error != 0) status = weir__file_failure("make the directory", path, error);
    }
    return status;
}

weir_status_t weir__file_read(int descriptor, const char *path, char **out_bytes, size_t *out_size) {
    struct stat found;
    if (fstat(descriptor, &found) != 0) return weir__file_failure("read", path, errno);
    if (!S_ISREG(found.st_mode) || found.st_size > WEIR__LARGEST_FILE) {
        return WEIR__FAIL(WEIR_ERROR_UNAVAILABLE, "\"%s\" is %s", path,
                          S_ISREG(found.st_mode) ? "larger than 1 MiB" : "not a regular file");
    }
    char *bytes = malloc((size_t)found.st_size + 1);
    if (bytes == NULL) return WEIR__NO_MEMORY("a file");
    size_t size = 0;
    for (ssize_t got = 1; got != 0 && size != (size_t)found.st_size; size += got > 0 ? (size_t)got : 0) {
        got = read(descriptor, bytes + size, (size_t)found.st_size - size);
        if (got >= 0 || errno == EINTR) continue;
        weir_status_t status = weir__file_failure("read", path, errno);
        free(bytes);
        return status;
    }
    *out_bytes = bytes;
    *out_size = size;
    return WEIR_OK;
}

/* Into a buffer of ours, since the host may have given jansson another allocator. */
int weir__json_write(int descriptor, const json_t *json) {
    size_t size = json != NULL ? json_dumpb(json, NULL, 0, FORMAT) : 0;
    char *text = size > 0 ? malloc(size + 1) : NULL;
    if (text == NULL) return ENOMEM;
    text[size] = '\n';
    int error = json_dumpb(json, text, size, FORMAT) == size ? weir__write_all(descriptor, text, size + 1) : ENOMEM;
    free(text);
    return error;
}

weir_status_t weir__file_replace(const char *path, json_t *json, void (*prepare)(int descriptor, json_t *json),
                                 int *out_descriptor) {
    char stem[PATH_MAX + 32] = "";
    char temporary[PATH_MAX];
    weir__text_append(stem, sizeof stem, "%s.%d", path, (int)getpid());
    int descriptor = weir__path_claim(temporary, stem, ".new");
    if (descriptor < 0) return weir__file_failure("write", path, errno);
    struct stat old;
    if (stat(path, &old) == 0) { /* only root may give a file away, but a member may keep its group */
        (void)(fchown(descriptor, old.st_uid, old.st_gid) == 0 || fchown(descriptor, (uid_t)-1, old.st_gid) == 0);
        (void)fchmod(descriptor, old.st_mode & ALLPERMS);
    }
    if (prepare != NULL) prepare(descriptor, json);
    int error = weir__json_write(descriptor, json);
    if (error == 0 && rename(temporary, path) != 0) error = errno;
    if (error != 0) (void)unlink(temporary);
    if (error == 0 && prepare != NULL) {
        *out_descriptor = descriptor;
    } else {
        (void)close(descriptor);
    }
    return error == 0 ? WEIR_OK : weir__file_failure("write", path, error);
}

weir_status_t weir__file_claim(char out[PATH_MAX], const char *directory, const char *stem) {
    char path[PATH_MAX];
    weir_status_t status = weir__path_join(path, directory, stem);
    if (status != WEIR_OK) return status;
    int descriptor = weir__path_claim(out, path, ".json");
    if (descriptor < 0) return weir__file_failure("write", out, errno);
    (void)close(descriptor);
    return WEIR_OK;
}
