// gpulog report: the page for saved lines, as one file.
#include <fcntl.h>
#include <fmt/format.h>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <filesystem>
#include <fstream>

#include "cli/commands.hpp"
#include "page/page_data.hpp"
#include "page/page_files.hpp"
#include "saved/saved_logs.hpp"
#include "sinks/output/device.hpp"

namespace gpulog {
namespace {

namespace json = boost::json;

constexpr u64 kDigestBytes = 128 << 20;
constexpr std::size_t kMostRuns = 10'000;

/// A digest for each session.
class SavedRuns {
 public:
  void add(const Line& line, const std::string& log) {
    // These are counted, and a killed daemon's successor may have written them again.
    const bool is_counted = !line.check.empty() || !line.source.event.empty();
    if (is_counted && !counted_.insert(std::hash<std::string_view>{}(line.json)).second) return;
    const Identity& who = *line.who;
    if (last_ == nullptr || who.session.empty() || who.session != last_key_) {
      last_key_ = who.session_key(log);
      Run*& run = by_key_[last_key_];
      if (run == nullptr) run = &begin(line, log);
      last_ = run;
    }
    last_->digest.add_line(line);
  }

  /// Calls `put` with the name and the JSON of each thing that the page may ask for.
  void write(const std::string& filter_text, const auto& put) const {
    const bool has_several_logs =
        std::ranges::any_of(runs_, [this](const Run& run) { return run.log != runs_.front().log; });
    json::array rows;
    for (const Run& run : runs_) {
      json::object row = row_of(run.digest, true);
      if (has_several_logs) row["file"] = valid_utf8(run.log);
      rows.push_back(std::move(row));
      put("detail?" + run.digest.about().id, json::serialize(detail_of(run.digest)));
      put("plots?" + run.digest.about().id, plots_of(run.digest.fields(), ""));
    }
    put("runs",
        json::serialize(json::object{{"daemon", ""}, {"filters", valid_utf8(filter_text)}, {"runs", std::move(rows)}}));
  }

  [[nodiscard]] std::size_t size() const { return runs_.size(); }

 private:
  struct Run {
    Run(Digest::About about, std::shared_ptr<Allowance> allowance, std::string from)
        : digest{std::move(about), std::move(allowance)}, log{std::move(from)} {}
    Digest digest;
    std::string log;
  };

  Run& begin(const Line& line, const std::string& log) {
    if (runs_.size() == kMostRuns)
      throw std::runtime_error{
          fmt::format("there are over {} runs; choose some with --app, --run or --since", kMostRuns)};
    const Identity& who = *line.who;
    Labels labels{who.labels.begin(), who.labels.end()};
    for (const auto& [name, value] : {std::pair{"app", who.app},
                                      {"user", who.user},
                                      {"host", who.host},
                                      {"gpu", who.gpu},
                                      {"rank", who.rank},
                                      {"run", who.run}}) {
      if (!value.empty()) labels[name] = value;
    }
    return runs_.emplace_back(
        Digest::About{std::to_string(runs_.size()), labels, std::string{who.pid}, "", line.time_ns.value_or(0)},
        allowance_, log);
  }

  std::shared_ptr<Allowance> allowance_ = std::make_shared<Allowance>(kDigestBytes);
  std::deque<Run> runs_;
  std::unordered_map<std::string, Run*> by_key_;
  std::unordered_set<std::size_t> counted_;
  std::string last_key_;
  Run* last_ = nullptr;
};

/// As when `-o` is followed by a pattern of logs.
void refuse_to_replace_other_than_page(const std::string& path, std::string_view page) {
  if (!std::filesystem::is_regular_file(path) || std::filesystem::is_empty(path)) return;
  std::string first_line;
  std::ifstream{path}.getline(first_line.assign(32, '\0').data(), 32);
  if (strncasecmp(first_line.c_str(), page.data(), page.find('\n')) != 0)
    throw std::runtime_error{
        fmt::format("cannot write \"{}\": that would replace a file which is not a web page", path)};
}

/// So that no name can end the element that holds it.
std::string for_script_element(std::string_view json) {
  std::string text;
  for (std::size_t at = 0; (at = json.find('<')) != std::string_view::npos; json.remove_prefix(at + 1))
    text.append(json.substr(0, at)).append("\\u003c");
  return text.append(json);
}

}  // namespace

int write_report(const ReportOptions& options) {
  const auto [start, end] = page_in_one_file();
  refuse_to_replace_other_than_page(options.output, start);
  SavedRuns runs;
  const bool is_clean = read_logs(with_incidents(options.files), options.filter,
                                  [&runs](const Line& line, const std::string& log) { runs.add(line, log); });
  if (runs.size() == 0)
    throw std::runtime_error{options.filter == LineFilter{} ? "there is no line to report on"
                                                            : "no line passes the filters"};

  const std::string action = fmt::format("write \"{}\"", options.output);
  const Fd file{checked(options.output == "-"
                            ? dup(STDOUT_FILENO)
                            : open(options.output.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                        action.c_str())};
  const auto put = [&](std::string_view text) {
    checked(write_all(file.get(), text) == text.size() ? 0 : -1, action.c_str());
  };
  put(start);
  runs.write(options.filter_text, [&put](const std::string& name, const std::string& json) {
    put(fmt::format("<script type=\"application/json\" id=\"{}\">{}</script>\n", name, for_script_element(json)));
  });
  put(end);
  if (options.output != "-")
    fmt::print(stderr, "gpulog: {} has {} run{}; open it in a browser\n", escaped(options.output, Escaping::kTerminal),
               runs.size(), runs.size() == 1 ? "" : "s");
  return is_clean ? 0 : 1;
}

}  // namespace gpulog
