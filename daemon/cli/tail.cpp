// gpulog tail: lines from the daemon, or from files.
#include <fcntl.h>
#include <fmt/format.h>

#include <ranges>
#include <thread>

#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "cli/standard_output.hpp"
#include "logs/log_names.hpp"
#include "reader/decode/ring.hpp"
#include "saved/saved_logs.hpp"

namespace gpulog {
namespace {

namespace json = boost::json;
using namespace std::chrono_literals;
using Reach = SavedFile::Reach;

class Printer {
 public:
  explicit Printer(bool as_json) : as_json_{as_json}, colour_{wants_colour(STDOUT_FILENO)} {}

  void operator()(std::span<const Line> lines, Buffer& out) const {
    if (!as_json_) return append_text(lines, out);
    for (const Line& line : lines) {
      out.append(line.json);
      out.append('\n');
    }
  }

 private:
  void append_text(std::span<const Line> lines, Buffer& out) const {
    TextHeading heading{colour_};
    const Identity* identity = nullptr;
    std::string who;
    Buffer where;
    for (const Line& line : lines) {
      if (std::exchange(identity, line.who) != line.who)
        who = TextHeading::who(identity->app.empty() ? "gpulog" : identity->app, identity->rank);
      where.truncate(0);
      line.source.append_to(where);
      heading.append(out, {line.time_ns, line.level(), who, line.step, where.view(), line.place});
      line.append_body(out);
      out.append('\n');
    }
  }

  bool as_json_;
  bool colour_;
};

/// Reads a file to its end, from no further back than it must.
std::deque<std::string> last_lines_of(SavedFile& file, u64 count, const TailOptions& options) {
  const Printer print{options.json};
  std::deque<std::string> last;
  Buffer text;
  const auto keep = [&](std::span<const Line> lines, const Buffer&) {
    for (const Line& line : lines.last(std::min<std::size_t>(lines.size(), count))) {
      text.truncate(0);
      print({&line, 1}, text);
      last.emplace_back(text.view());
      if (last.size() > count) last.pop_front();
    }
  };
  for (u64 bytes = 64 << 10;; bytes *= 16, last.clear()) {
    const bool is_all = file.go_back(bytes);
    file.read(options.follow && file.is_written ? Reach::kSoFar : Reach::kEnd, options.filter, {.use = keep});
    if (is_all || last.size() == count) return last;
  }
}

void print_last_lines(std::vector<SavedFile>& files, const TailOptions& options) {
  std::deque<std::string> last;
  for (SavedFile& file : files | std::views::reverse) {
    if (last.size() == options.last_lines && !(options.follow && file.is_written)) continue;
    std::ranges::move(last_lines_of(file, *options.last_lines - last.size(), options) | std::views::reverse,
                      std::front_inserter(last));
  }
  write_out(fmt::format("{}", fmt::join(last, "")));
}

int tail_files(const std::vector<std::string>& names, const TailOptions& options) {
  std::vector<SavedFile> files = open_logs(names, options.follow);
  const SavedFile::Visitor print{Printer{options.json},
                                 [](std::span<const Line>, const Buffer& text) { write_out(text.view()); }};
  const auto is_followed = [&options](const SavedFile& file) { return options.follow && file.is_written; };
  if (options.last_lines) print_last_lines(files, options);
  bool is_clean = true;
  for (SavedFile& file : files) {
    if (!file.is_open()) fmt::print(stderr, "gpulog: waiting for {}\n", escaped(file.path(), Escaping::kTerminal));
    if (!options.last_lines) file.read(is_followed(file) ? Reach::kSoFar : Reach::kEnd, options.filter, print);
    is_clean = !file.complain() && is_clean;
  }
  std::erase_if(files, std::not_fn(is_followed));
  while (!files.empty()) {
    bool any = false;
    for (SavedFile& file : files) {
      any = file.read(Reach::kRotations, options.filter, print) || any;
      file.complain();
    }
    if (!any) std::this_thread::sleep_for(20ms);
  }
  return is_clean ? 0 : 1;
}

/// The daemon's word that this tail has fallen behind comes before a block's lines, and no filter hides it.
void print_live(std::string_view block, LineParser& parser, const Printer& print) {
  constexpr std::string_view kNotice = R"({"level":"warn","event":"skipped",)";
  Buffer out;
  for (std::size_t notice = 0; (notice = block.find(kNotice)) != std::string_view::npos;) {
    const std::size_t end = block.find('\n', notice) + 1;
    print(parser.parse(block.substr(0, notice)).lines, out);
    print(LineParser{}.parse(block.substr(notice, end - notice)).lines, out);
    block.remove_prefix(end);
  }
  print(parser.parse(block).lines, out);
  write_out(out.view());
}

[[noreturn]] void tail_daemon(const TailOptions& options) {
  const json::object request{{"command", "tail"},
                             {"app", options.filter.app},
                             {"rank", options.filter.rank},
                             {"level", name_of(options.filter.level)}};
  LineParser parser{options.filter};
  const Printer print{options.json};
  const bool is_verbatim = options.json && options.filter == LineFilter{};
  for (std::optional<DaemonClient> client{request};;) {
    for (Buffer block; client->lines->take_lines(block, false);)
      is_verbatim ? write_out(block.view()) : print_live(block.view(), parser, print);
    fmt::print(stderr,
               "gpulog: the daemon has gone; waiting for it to return (lines until then are in its log only)\n");
    for (client.reset(); !client; std::this_thread::sleep_for(100ms)) {
      try {
        client.emplace(request);
      } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): not yet.
      }
    }
  }
}

std::string own_log() {
  const std::string pattern = text_at(DaemonClient{{{"command", "log"}}}.reply, "file");
  if (pattern.empty()) throw std::runtime_error{"past lines need a file, and this daemon writes none; name one"};
  return log_of_user(pattern, Peer::of(geteuid()).user);
}

}  // namespace

int tail(const TailOptions& options) {
  fcntl(STDOUT_FILENO, F_SETPIPE_SZ, LineReader::kBlockBytes);  // So that a block need not wait for its reader.
  if (!options.files.empty()) return tail_files(options.files, options);
  if (!options.last_lines && !options.filter.since_ns && !options.filter.until_ns) tail_daemon(options);
  TailOptions of_own_log = options;
  of_own_log.follow = options.follow || !options.filter.until_ns;
  return tail_files({own_log()}, of_own_log);
}

}  // namespace gpulog
