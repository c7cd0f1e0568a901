/* The commands of the weir program. Each takes the arguments after its name, and gives the exit status. */
#ifndef WEIR_CLI_COMMANDS_H
#define WEIR_CLI_COMMANDS_H

enum { EXIT_USAGE = 2 };

int run_info(int count, char **arguments);

/* Says that an argument is wrong, and gives EXIT_USAGE. */
int refuse_argument(const char *what, const char *argument);

#endif
