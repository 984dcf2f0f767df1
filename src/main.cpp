#include <csignal>

#include "cli/program.h"

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // a file size limit is then an error with a message
  try {
    return bitpress::cli::run_program({argv + 1, argv + argc});
  } catch (...) {
    return 1;
  }
}
