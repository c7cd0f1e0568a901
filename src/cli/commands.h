/* The commands of the weir program. Each takes the arguments after its name, and gives the exit status. */
#ifndef WEIR_CLI_COMMANDS_H
#define WEIR_CLI_COMMANDS_H

#include <jansson.h>
#include <weir/weir.h>

enum { EXIT_USAGE = 2 };

int run_info(int count, char **arguments);
int run_status(int count, char **arguments);
int run_profile(int count, char **arguments);

/* Adds each status in the directory to an array. False, after saying why, if some could not be read. */
bool read_processes(const char *directory, json_t *processes);

/* Prints the cause if `status` is an error, and gives the exit status for it. */
int complain(weir_status_t status);

/* Says that an argument is wrong, and gives EXIT_USAGE. */
int refuse_argument(const char *what, const char *argument);

#endif
