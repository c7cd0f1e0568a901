/* The commands of the weir program. Each gives the exit status. */
#ifndef WEIR_CLI_COMMANDS_H
#define WEIR_CLI_COMMANDS_H

#include <jansson.h>
#include <weir/weir.h>

enum { EXIT_USAGE = 2 };

/* An option that was not given is NULL. */
typedef struct {
    char **operands;
    int count;
    bool json;
    bool check;
    bool prometheus;
    const char *steps;
    const char *output;
    const char *ranks;
} arguments_t;

int run_info(const arguments_t *arguments);
int run_status(const arguments_t *arguments);
int run_profile(const arguments_t *arguments);
int run_merge(const arguments_t *arguments);

/* Prints the cause if `status` is an error, and gives the exit status for it. */
int complain(weir_status_t status);

/* Says that an argument is wrong, and gives EXIT_USAGE. */
int refuse_argument(const char *what, const char *argument);

#endif
