/* The weir program. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "cli/commands.h"

static const char usage[] =
    "usage: weir info [--json] [BACKEND...]\n"
    "       weir status DIR [--check] [--json | --prometheus]\n"
    "       weir profile DIR --steps N [--ranks LIST] [--output DIR]\n"
    "       weir merge TRACE... [--output FILE]\n"
    "       weir --help | --version\n"
    "\n"
    "info     Shows each backend: whether it opens and why not, its devices and what they can do.\n"
    "         BACKEND is a name or a plug-in's path; the status is then 1 unless all of them open.\n"
    "         WEIR_OPTIONS supplies options, such as acl.library=PATH. It activates no device.\n"
    "status   Shows the health of each process that has a monitor on DIR, and says which rank holds the job up.\n"
    "         With --check the status is 1 on any trouble, or if no process reports.\n"
    "profile  Asks those processes to trace their next N steps. The traces go to --output, else to the\n"
    "         prof_dir of DIR/profiler_config.json, else to DIR/traces. LIST is like 0,3 or is all.\n"
    "merge    Lines up traces of Weir, PyTorch and torch_npu in one, for Perfetto. A TRACE is a file, gzipped or\n"
    "         not, or a directory of them. The result goes to --output, else to the standard output.\n";

int complain(weir_status_t status) {
    if (!weir__is_error(status)) return EXIT_SUCCESS;
    char shown[WEIR__MESSAGE_SIZE];
    weir__text_escape(shown, sizeof shown, weir__error()->text);
    (void)fprintf(stderr, "weir: %s\n", shown);
    return EXIT_FAILURE;
}

int refuse_argument(const char *what, const char *argument) {
    char shown[256];
    weir__text_escape(shown, sizeof shown, argument);
    (void)fprintf(stderr, "weir: %s \"%s\"; see weir --help\n", what, shown);
    return EXIT_USAGE;
}

static const struct option options[] = {
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {"json", no_argument, NULL, 'j'},
    {"check", no_argument, NULL, 'c'},
    {"prometheus", no_argument, NULL, 'p'},
    {"steps", required_argument, NULL, 's'},
    {"ranks", required_argument, NULL, 'r'},
    {"output", required_argument, NULL, 'o'},
    {NULL, 0, NULL, 0},
};

static const struct {
    const char *name;
    int (*run)(const arguments_t *arguments);
    const char *options; /* by their letters above */
} commands[] = {
    {"info", run_info, "j"}, {"status", run_status, "jcp"}, {"profile", run_profile, "sro"}, {"merge", run_merge, "o"}};

static int dispatch(const char *name, const arguments_t *arguments, const bool *given) {
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        if (strcasecmp(name, commands[i].name) != 0) continue;
        for (const struct option *option = options; option->name != NULL; option++) {
            if (given[option->val] && strchr(commands[i].options, option->val) == NULL)
                return refuse_argument("this command does not take the option", option->name);
        }
        return commands[i].run(arguments);
    }
    return refuse_argument("unknown command", name);
}

static int run(int argc, char **argv) {
    arguments_t arguments = {0};
    bool given[128] = {0};
    for (int letter; (letter = getopt_long(argc, argv, ":ho:", options, NULL)) != -1; given[letter] = true) {
        if (letter == 'h') return fputs(usage, stdout) < 0;
        if (letter == 'V') return printf("weir %s\n", weir_version()) < 0;
        if (letter == ':') return refuse_argument("a value is needed after", argv[optind - 1]);
        bool is_short = optopt != 0 && strncmp(argv[optind - 1], "--", 2) != 0;
        if (letter == '?')
            return refuse_argument("unknown option", is_short ? (char[]){'-', (char)optopt, '\0'} : argv[optind - 1]);
        if (letter == 'j') arguments.json = true;
        if (letter == 'c') arguments.check = true;
        if (letter == 'p') arguments.prometheus = true;
        if (letter == 's') arguments.steps = optarg;
        if (letter == 'r') arguments.ranks = optarg;
        if (letter == 'o') arguments.output = optarg;
    }
    if (optind == argc) {
        (void)fputs(usage, stderr);
        return EXIT_USAGE;
    }
    arguments.operands = argv + optind + 1;
    arguments.count = argc - optind - 1;
    return dispatch(argv[optind], &arguments, given);
}

int main(int argc, char **argv) {
    (void)unsetenv("POSIXLY_CORRECT"); /* under which options could not follow the command */
    int status = run(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout)) return status;
    perror("weir: cannot write the output");
    return EXIT_FAILURE;
}
