// gpulog
#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "cli/commands.hpp"
#include "cli/programs.hpp"
#include "os/quantity.hpp"
#include "reader/decode/level.hpp"
#include "reader/decode/utf8.hpp"
#include "saved/times.hpp"

namespace {

using Action = std::function<int()>;

std::string check_level(const std::string& text) {
  return gpulog::parse_level(text) ? "" : fmt::format("\"{}\" is not {}", text, gpulog::kLevelChoices);
}

/// An option whose value `parse` turns into `target`, or into nothing if it is not what is `expected`.
template <class T>
CLI::Option* add_parsed(CLI::App& command, const char* name, T& target, auto parse, const char* expected,
                        const char* description) {
  return command
      .add_option_function<std::string>(
          name,
          [&target, parse](const std::string& text) {
            const auto value = parse(text).value();
            target = value;
          },
          description)
      ->check([parse, expected](const std::string& text) {
        return parse(text) ? "" : fmt::format("\"{}\" is not {}", text, expected);
      });
}

constexpr const char* kFilters = "Filters";

void add_filters(CLI::App& command, gpulog::LineFilter& filter) {
  constexpr const char* kTimes =
      R"(a time such as "2027-01-02 15:04", 2027-01-02T15:04:05+01:00 or 15:04, or an age such as 10m)";
  const auto parse_time = [now = gpulog::unix_time_ns()](const std::string& text) {
    return gpulog::parse_typed_time(text, now);
  };
  command.option_defaults()->group(kFilters);
  command.add_option("--app", filter.app, "Only this app; shell patterns work");
  command.add_option("--run", filter.run, "Only this run, such as a Slurm job's id; shell patterns work");
  command.add_option("--rank", filter.rank, "Only this rank");
  command.add_option("--pid", filter.pid, "Only this process");
  add_parsed(command, "--level", filter.level, gpulog::parse_level, gpulog::kLevelChoices, "Only this level and worse");
  add_parsed(command, "--since", filter.since_ns, parse_time, kTimes, "From this time on, or this long ago, as in 10m")
      ->type_name("TIME");
  add_parsed(command, "--until", filter.until_ns, parse_time, kTimes, "Up to this time; local unless it has an offset")
      ->type_name("TIME");
  add_parsed(command, "--step", filter.steps, gpulog::parse_steps, "a step, or a rising range such as 100-200 or 100-",
             "Only these steps, as in 100, 100-200 or 100-")
      ->type_name("A-B");
  command.add_option("--kernel,--function", filter.kernel, "Only this kernel or function; shell patterns work");
  command.add_option("--record,--event", filter.record,
                     "Only step records or events of this name; shell patterns work");
  add_parsed(command, "--block", filter.block, gpulog::parse_block, "a block such as 3 or 3/1",
             "Only this block, as in 3 or 3/1");
  command.add_option("--text,--grep", filter.text, "Only lines whose message, or list of field=value, contains this");
}

constexpr const char* kFilesHelp = "Logs, each with its rotated copies, compressed or not; - for standard input";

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
  command->add_flag("--kernels", options->shown.kernels, "Time every kernel, with no change to the program");
  command->add_flag("--details", options->shown.details, "List every value and kernel time before the verdict");
  command->add_flag("--all-records", options->shown.all_records, "Show every step record, and not a few a second");
  command->add_option("command", options->command, "The command and its arguments, after --")->required();
  command->positionals_at_end();
}

void add_tail(CLI::App& app, Action& action) {
  const auto [command, options] =
      add_command(app, action, "tail", "Show lines, live from the daemon or from saved files", gpulog::tail);
  command->add_option("files", options->files, kFilesHelp);
  command->add_flag("-f,-F,--follow", options->follow, "Wait for the files, and keep reading as they grow and rotate");
  add_parsed(*command, "-n,--lines", options->last_lines, gpulog::whole_number_in<gpulog::u64>, "a number of lines",
             "Start with the last N lines that pass the filters")
      ->type_name("N");
  command->add_flag("--json", options->json, "Print the JSON lines themselves");
  add_filters(*command, options->filter);
}

void add_export(CLI::App& app, Action& action) {
  const auto [command, options] =
      add_command(app, action, "export", "Print the fields of saved lines as CSV, by step", gpulog::export_table);
  command->add_option("files", options->files, kFilesHelp)->required();
  command
      ->add_option("--field", options->fields, "A column, as in loss or train/loss; repeat it, or use a shell pattern")
      ->type_name("NAME")
      ->allow_extra_args(false);
  command->add_flag("--time", options->with_time, "Add the time of each row");
  command->add_flag("--raw", options->is_raw,
                    "Put no apostrophe before text that a spreadsheet would take for a formula");
  add_filters(*command, options->filter);
}

void add_report(CLI::App& app, Action& action) {
  const auto [command, options] = add_command(
      app, action, "report", "Write the verdicts and plots of saved lines as one web page", gpulog::write_report);
  command->add_option("files", options->files, kFilesHelp)->required();
  command->add_option("-o,--output", options->output, "As in run.html")->type_name("FILE")->required();
  add_filters(*command, options->filter);
  command->parse_complete_callback([report = command, &text = options->filter_text] {
    for (const CLI::Option* option : report->get_options()) {
      if (option->get_group() == kFilters && option->count() != 0)
        text += fmt::format("{}{} {}", text.empty() ? "" : " ", option->get_name(), option->results().back());
    }
  });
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
  add_export(app, action);
  add_report(app, action);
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
