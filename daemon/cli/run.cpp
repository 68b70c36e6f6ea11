// gpulog run: one command with a daemon of its own.
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "cli/commands.hpp"
#include "cli/programs.hpp"
#include "cli/trace.hpp"
#include "os/private_file.hpp"
#include "reader/decode/clock.hpp"
#include "reader/decode/ring.hpp"
#include "service/lifeline.hpp"
#include "sinks/output/device.hpp"
#include "transport/launcher.hpp"
#include "transport/socket.hpp"

namespace gpulog {
namespace {

constexpr int kLifelineFd = 3;

std::string make_private_directory() {
  for (std::string directory : {environment("TMPDIR"), std::string{"/tmp"}}) {
    constexpr std::size_t kLongestUsable = 64;  // A socket's whole path has at most 107 bytes.
    if (!directory.starts_with('/') || directory.size() > kLongestUsable) continue;
    directory += "/gpulog-run-XXXXXX";
    if (mkdtemp(directory.data()) != nullptr) return directory;
  }
  throw std::system_error{errno, std::generic_category(), "cannot create a directory in $TMPDIR or /tmp"};
}

bool succeeds(const auto& work) try {
  work();
  return true;
} catch (const std::exception& error) {
  fmt::print(stderr, "gpulog: {}\n", error.what());
  return false;
}

class PrivateDaemon {
 public:
  /// It inherits our blocked signals, so that none can kill it before it has learnt to ignore them.
  explicit PrivateDaemon(const RunOptions& options) {
    const Peer self = Peer::of(geteuid());
    const std::string log_file =
        options.log_file.empty() ? "none" : expand_file_pattern(options.log_file, "--log-file", self.host, self.user);
    Spawn daemon{{installed_file({"gpulogd"}), "--listen", options.listen, "--log-file", log_file, "--lifeline",
                  std::to_string(kLifelineFd)}};
    if (!options.config.empty()) daemon.arguments.insert(daemon.arguments.end(), {"--config", options.config});
    if (!options.log_budget.empty()) daemon.arguments.push_back("--log-budget=" + options.log_budget);
    for (const auto& [is_set, flag] : {std::pair{options.shown.all_records, "--all-records"},
                                       {options.shown.details, "--details"},
                                       {options.shown.kernels, "--kernels"}}) {
      if (is_set) daemon.arguments.emplace_back(flag);
    }
    int ends[2];
    checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "create a socket");
    lifeline_ = Fd{ends[0]};
    Fd theirs{ends[1]};
    directory_ = make_private_directory();
    daemon.arguments.insert(daemon.arguments.end(), {"--socket", socket()});
    daemon.fds = {{theirs.get(), kLifelineFd}};
    daemon.own_process_group = true;
    pid_ = daemon.start();
    theirs = {};
    ready_ = receive_on_lifeline(lifeline_.get(), true) == Lifeline::kReady;
  }
  PrivateDaemon(const PrivateDaemon&) = delete;
  PrivateDaemon& operator=(const PrivateDaemon&) = delete;

  /// Returns once the daemon has delivered everything.
  ~PrivateDaemon() {
    ask(Lifeline::kEnd);
    wait_for(pid_);
    std::error_code ignored;
    std::filesystem::remove_all(directory_, ignored);
  }

  void ask(Lifeline request) const { send_on_lifeline(lifeline_.get(), request); }

  /// Only once the daemon has ended. Empty if it had nothing to say.
  [[nodiscard]] std::string verdict() const {
    std::string text(64 << 10, '\0');
    text.resize(
        static_cast<std::size_t>(std::max<ssize_t>(recv(lifeline_.get(), text.data(), text.size(), MSG_DONTWAIT), 0)));
    return text;
  }

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] bool ready() const { return ready_; }
  [[nodiscard]] std::string socket() const { return directory_ + "/gpulog.sock"; }

 private:
  std::string directory_;
  Fd lifeline_;
  pid_t pid_ = 0;
  bool ready_ = false;
};

/// Our children: the command, the daemon, and every process that the command leaves without a parent.
class Children {
 public:
  explicit Children(const sigset_t& watched) : watched_{&watched} { prctl(PR_SET_CHILD_SUBREAPER, 1); }

  /// Waits for a signal, for a tenth of a second at most if it is `in_a_hurry`. A child's end gives the empty result.
  std::optional<siginfo_t> await_signal(bool in_a_hurry = false) {
    siginfo_t signal{};
    const timespec moment{0, 100'000'000};
    if (sigtimedwait(watched_, &signal, in_a_hurry ? &moment : nullptr) < 0) return std::nullopt;
    if (signal.si_signo != SIGCHLD) return signal;
    int status = 0;
    for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (const auto found = statuses_.find(child); found != statuses_.end() && !found->second) found->second = status;
    }
    return std::nullopt;
  }

  /// The wait status, once it has ended. It is kept only for children that have been asked about.
  std::optional<int> status_of(pid_t child) { return statuses_[child]; }

  static bool has_any_but(pid_t child) {
    std::ifstream list{fmt::format("/proc/self/task/{}/children", getpid())};
    return std::any_of(std::istream_iterator<pid_t>{list}, {}, [child](pid_t other) { return other != child; });
  }

 private:
  const sigset_t* watched_;
  std::map<pid_t, std::optional<int>> statuses_;
};

bool asks_to_end(int signal) { return signal == SIGINT || signal == SIGTERM || signal == SIGQUIT || signal == SIGHUP; }

struct End {
  int status = 0;           ///< As from wait.
  bool is_hurried = false;  ///< Whether someone has asked us not to wait any longer.
};

/// Passes signals on until the command ends, and then lets the daemon see out what it left.
End supervise(Children& children, pid_t command, const PrivateDaemon& daemon) {
  children.status_of(daemon.pid());
  bool was_told_to_end = false;
  while (!children.status_of(command)) {
    const auto signal = children.await_signal();
    was_told_to_end = was_told_to_end || (signal && (signal->si_signo == SIGTERM || signal->si_signo == SIGHUP));
    // The terminal signals the whole process group, so the command has those already.
    if (signal && (signal->si_code != SI_KERNEL || signal->si_signo == SIGHUP)) kill(command, signal->si_signo);
  }
  bool is_hurried = false;
  const Clock::time_point grace_ends = Clock::now() + std::chrono::seconds{2};
  for (std::optional<Lifeline> asked; !children.status_of(daemon.pid());) {
    const Lifeline request = Children::has_any_but(daemon.pid()) ? Lifeline::kLinger : Lifeline::kEnd;
    if (std::exchange(asked, request) != request) daemon.ask(request);
    const int signal = children.await_signal(was_told_to_end).value_or(siginfo_t{}).si_signo;
    const bool is_overdue = Clock::now() >= grace_ends && std::exchange(was_told_to_end, false);
    is_hurried = is_hurried || is_overdue || asks_to_end(signal);
    if (is_overdue || asks_to_end(signal)) daemon.ask(Lifeline::kStop);
  }
  return {children.status_of(command).value(), is_hurried || was_told_to_end};
}

// NOLINTBEGIN(concurrency-mt-unsafe): the tool has one thread.
std::string ending_of(int status) {
  return WIFEXITED(status) ? fmt::format("gpulog: the command exited with status {}\n", WEXITSTATUS(status))
                           : fmt::format("gpulog: the command was ended by signal {} ({})\n", WTERMSIG(status),
                                         strsignal(WTERMSIG(status)));
}

/// It waits for a pager, unless it is hurried. It leaves the exit status as it is, whatever becomes of the text.
void print_verdict(std::string_view text, Children& children, bool is_hurried) {
  const std::unique_ptr<Device> out = device_for(STDERR_FILENO);
  (void)std::signal(SIGPIPE, SIG_IGN);
  while (!text.empty()) {
    if (out->is_ready()) {
      const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
      if (out->write(line) != line.size()) return;
      text.remove_prefix(line.size());
    } else if (is_hurried || asks_to_end(children.await_signal(true).value_or(siginfo_t{}).si_signo)) {
      return;
    }
  }
}

void inject_profiler(const std::filesystem::path& program) {
  // Nsight's tools take CUPTI for themselves, and refuse to run a program that something else is injected into.
  std::string other = program.filename() == "ncu" || program.filename() == "nsys" ? program.filename().string() : "";
  for (const char* sign : {"CUDA_INJECTION64_PATH", "NV_COMPUTE_PROFILER_PERFWORKS_DIR",
                           "NV_NSIGHT_INJECTION_PORT_BASE", "NSYS_PROFILING_SESSION_ID"}) {
    if (!environment(sign).empty()) other = fmt::format("{} is set", sign);
  }
  if (!other.empty())
    return fmt::print(stderr, "gpulog: another profiler holds CUPTI ({}), so kernels will not be timed\n", other);
  setenv("CUDA_INJECTION64_PATH", installed_file({"../lib/gpulog/libgpulog-inject.so"}).c_str(), 1);
}

}  // namespace

int run_command(const RunOptions& options) {
  sigset_t watched;
  sigset_t original;
  sigemptyset(&watched);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU})
    sigaddset(&watched, signal);
  sigprocmask(SIG_BLOCK, &watched, &original);
  (void)std::signal(SIGCHLD, SIG_DFL);

  End end;
  std::string verdict;
  Children children{watched};
  std::optional<TraceFile> file;
  const bool can_trace = !options.trace || succeeds([&] {
    const Peer self = Peer::of(geteuid());
    file.emplace(expand_file_pattern(*options.trace, "--trace", self.host, self.user));
  });
  if (!can_trace) return 125;
  std::optional<TraceInProgress> trace;
  {
    const PrivateDaemon daemon{options};
    if (!daemon.ready()) return 125;  // It has said why.
    if (options.shown.kernels) inject_profiler(options.command.front());
    setenv("GPULOG_SOCKET", daemon.socket().c_str(), 1);
    // For a child that opens its session only after the daemon has gone.
    if (!options.log_file.empty()) setenv("GPULOG_LOG_FILE", temporary_directory().c_str(), 0);
    if (file)
      trace.emplace(*file, TraceOptions{.app = "*"}, connect_to(control_socket_of(daemon.socket()), SOCK_STREAM));
    try {
      end = supervise(children, Spawn{.arguments = options.command, .signal_mask = &original}.start(), daemon);
      verdict = daemon.verdict();
    } catch (const std::system_error& error) {
      fmt::print(stderr, "gpulog: {}\n", error.what());
      return error.code() == std::errc::no_such_file_or_directory ? 127 : 126;
    }
  }
  const bool is_whole = !trace || succeeds([&] { fmt::print(stderr, "{}", trace->write()); });
  if (end.status != 0 || !verdict.empty()) print_verdict(ending_of(end.status) + verdict, children, end.is_hurried);
  if (!is_whole && end.status == 0) return 125;
  return WIFEXITED(end.status) ? WEXITSTATUS(end.status) : 128 + WTERMSIG(end.status);
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace gpulog
