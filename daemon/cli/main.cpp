// gpulog
#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "cli/commands.hpp"
#include "cli/programs.hpp"
#include "reader/decode/level.hpp"
#include "reader/decode/utf8.hpp"

namespace {

using Action = std::function<int()>;

std::string check_level(const std::string& text) {
  return gpulog::parse_level(text) ? "" : fmt::format("\"{}\" is not {}", text, gpulog::kLevelChoices);
}

std::string check_block(const std::string& text) {
  return !text.empty() && text.find_first_not_of("0123456789/") == std::string::npos
             ? ""
             : fmt::format("\"{}\" is not a block such as 3 or 3/1", text);
}

/// Adds a command that, when chosen, sets `action` to call `run` with its options.
template <class Options>
std::pair<CLI::App*, Options*> add_command(CLI::App& app, Action& action, const char* name, const char* description,
                                           int (*run)(const Options&)) {
  const auto options = std::make_shared<Options>();
  return {app.add_subcommand(name, description)->callback([&action, options, run] {
            action = [options, run] { return run(*options); };
          }),
          options.get()};
}

void add_run(CLI::App& app, Action& action) {
  const auto [command, options] = add_command(
      app, action, "run", "Run a command with a daemon of its own, and show its records", gpulog::run_command);
  CLI::Option* log_file = command
                              ->add_option("--log-file", options->log_file,
                                           "Write JSON lines here, compressed if the name ends in .zst; {host}, "
                                           "{rank}, {job}, {user} and {pid} are expanded")
                              ->type_name("PATTERN");
  command->add_option("--log-budget", options->log_budget, "Rotate that file, and keep this much, as in 1GB")
      ->type_name("SIZE")
      ->needs(log_file);
  command->add_option("--listen", options->listen, "Serve metrics and the live page")->type_name("HOST:PORT");
  command->add_option("--config", options->config, "A gpulogd configuration, for its rules")->type_name("FILE");
  command->add_option("--trace", options->trace, "Write a trace for Perfetto, gzipped if the name ends in .gz")
      ->type_name("FILE");
  command->add_flag("--kernels", options->kernels, "Time every kernel, with no change to the program");
  command->add_option("command", options->command, "The command and its arguments, after --")->required();
  command->positionals_at_end();
}

void add_tail(CLI::App& app, Action& action) {
  const auto [command, options] =
      add_command(app, action, "tail", "Show lines, live from the daemon or from saved files", gpulog::tail);
  gpulog::LineFilter* filter = &options->filter;
  command->add_option("files", options->files, "Files of JSON lines, plain or in zstd, or - for standard input");
  command->add_flag("-f,-F,--follow", options->follow, "Keep reading the files as they grow and rotate");
  command->add_flag("--json", options->json, "Print the JSON lines themselves");
  command->add_option("--app", filter->app, "Only this app; shell patterns work");
  command->add_option("--rank", filter->rank, "Only this rank");
  command
      ->add_option_function<std::string>(
          "--level", [filter](const std::string& text) { filter->level = gpulog::parse_level(text).value(); },
          "Only this level and worse")
      ->check(check_level);
  command->add_option("--kernel,--function", filter->kernel, "Only this kernel or function; shell patterns work");
  command->add_option("--block", filter->block, "Only this block, as in 3 or 3/1")->check(check_block);
  command->add_option("--text,--grep", filter->text, "Only lines whose message contains this");
}

void add_status(CLI::App& app, Action& action) {
  const auto [command, options] = add_command(
      app, action, "status", "List producers with their transports, rates, losses and stalls", gpulog::show_status);
  command->add_flag("--kernels", options->kernels, "Also show kernel times");
  command->add_flag("--values", options->values, "Also show each field and counter");
  command->add_flag("--json", options->json, "Print one JSON object");
}

void add_level(CLI::App& app, Action& action) {
  const auto [command, options] = add_command(
      app, action, "level", "Change the level of running jobs: all of yours, or those named", gpulog::set_level);
  command->add_option("level", options->level, gpulog::kLevelChoices)->required()->check(check_level);
  command->add_option("--app", options->app, "Only this app; shell patterns work");
  command->add_option("--rank", options->rank, "Only this rank");
  command->add_option("--pid", options->pid, "Only this process, as status shows it");
}

void add_trace(CLI::App& app, Action& action) {
  const auto [command, options] = add_command(
      app, action, "trace", "Trace running jobs for Perfetto: all of yours, or those named", gpulog::take_trace);
  command->add_option("file", options->file, "Gzipped if the name ends in .gz")->required();
  command->add_option("--app", options->app, "Only this app; shell patterns work");
  command->add_option("--rank", options->rank, "Only this rank");
  command->add_option("--pid", options->pid, "Only this process, as status shows it");
  command->add_option("--seconds", options->seconds, "For so long, or until Ctrl-C")
      ->check(CLI::Range(0.0, 86400.0))
      ->capture_default_str();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 1 && std::string_view{argv[1]} == "demo") {  // It has options of its own.
    gpulog::Spawn demo{{argv + 1, argv + argc}};
    demo.arguments.front() = gpulog::installed_file({"gpulog-demo"});
    demo.replace_this_process();
  }
  Action action;
  CLI::App app{"See inside CUDA kernels.", "gpulog"};
  app.set_version_flag("--version", GPULOG_VERSION);
  app.require_subcommand(0, 1);
  add_run(app, action);
  add_tail(app, action);
  add_status(app, action);
  add_level(app, action);
  add_trace(app, action);
  app.add_subcommand("doctor", "Check this machine, and say how to fix what fails")->callback([&action] {
    action = gpulog::run_doctor;
  });
  app.add_subcommand("demo", "Run a small solver that logs each step");
  CLI11_PARSE(app, argc, argv);
  if (action) return action();
  fmt::print(stderr, "{}", app.help());
  return 2;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "gpulog: %s\n", gpulog::escaped(error.what(), gpulog::Escaping::kTerminal).c_str());
  return 1;
}
