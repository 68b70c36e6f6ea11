#include "sinks/trace/trace_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>
#include <zlib.h>

#include <filesystem>
#include <optional>

#include "os/above_stdio.hpp"
#include "os/in_parallel.hpp"
#include "reader/decode/utf8.hpp"
#include "sinks/output/device.hpp"
#include "sinks/output/gzip.hpp"
#include "sinks/trace/region_table.hpp"
#include "sinks/trace/trace_events.hpp"

namespace gpulog {
namespace {

std::string writing(const std::string& path) { return fmt::format("write the trace to \"{}\"", path); }

bool has_extension(const std::string& path, const char* extension) {
  return strcasecmp(std::filesystem::path{path}.extension().c_str(), extension) == 0;
}

/// As when `--trace` is taken for a flag, and the program's name follows it.
void refuse_to_replace_other_than_trace(const std::string& path) {
  if (!std::filesystem::is_regular_file(path) || std::filesystem::is_empty(path)) return;
  std::string start(TraceEvents::kStart.size(), 0);
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file{gzopen(path.c_str(), "rbe"), gzclose};
  if (gzread(file.get(), start.data(), static_cast<unsigned>(start.size())) < 0 || start != TraceEvents::kStart)
    throw std::runtime_error{fmt::format("cannot {}: that would replace a file which is not a trace", writing(path))};
}

/// Takes numbered parts from several threads, and writes them in order.
class PartWriter {
 public:
  PartWriter(const std::string& path, std::size_t parts)
      : action_{writing(path)},
        file_{above_stdio(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), action_.c_str())},
        is_packed_{has_extension(path, ".gz")},
        parts_{parts} {}

  /// `make` gives the part's text.
  void write(std::size_t index, const auto& make) {
    std::string_view text;
    std::optional<GzipPart> packed;
    order_.run(
        index,
        [&] {
          text = make();
          if (is_packed_) packed.emplace(text);
        },
        [&] { packed ? put(*packed, index) : put(text); });
  }

 private:
  void put(std::string_view bytes) const {
    checked(write_all(file_.get(), bytes) == bytes.size() ? 0 : -1, action_.c_str());
  }

  void put(const GzipPart& part, std::size_t index) {
    if (index == 0) put(GzipFrame::kStart);
    put(part.bytes);
    frame_.note(part);
    if (index + 1 == parts_) put(frame_.end());
  }

  std::string action_;
  Fd file_;
  bool is_packed_;
  std::size_t parts_;
  GzipFrame frame_;
  InOrder order_;
};

std::string describe(const std::string& path, const Trace& trace, const TraceEvents& events) {
  const auto [slices, overwritten, crowded_out, paused_ns] = events.counts();
  std::string text =
      fmt::format("gpulog: {} has {} slice{}; {}\n", escaped(path, Escaping::kTerminal), slices, slices == 1 ? "" : "s",
                  slices == 0 ? "no region, step, timer or message has ended in it" : "open it in Perfetto");
  if (crowded_out != 0) {
    text += fmt::format("gpulog: {} slices were left out, because more than {} overlapped on their track\n",
                        crowded_out, TraceEvents::kMostLanes);
  }
  if (overwritten != 0) {
    text += fmt::format("gpulog: {} older marks were overwritten on their tracks, and show as gaps\n", overwritten);
  }
  if (paused_ns != 0) {
    text += fmt::format("gpulog: regions were off for {:.3f} s, while marks were fetched for another trace\n",
                        static_cast<double>(paused_ns) / 1e9);
  }
  if (trace.evicted() != 0)
    text += fmt::format("gpulog: the oldest {} slices were left out, to keep the file within 2 GB\n", trace.evicted());
  if (trace.skipped() != 0)
    text += fmt::format("gpulog: {} slices were skipped, because they came too fast to pass on\n", trace.skipped());
  return text;
}

}  // namespace

TraceFile::TraceFile(const std::string& path)
    : path_{path.empty() ? "" : std::filesystem::absolute(path).lexically_normal()} {
  if (path == "-" || has_extension(path, ".zst"))
    throw std::runtime_error{fmt::format("cannot {}: name a file, such as trace.json or trace.json.gz", writing(path))};
  refuse_to_replace_other_than_trace(path_);
  if (access(path_.c_str(), W_OK) == 0 && !std::filesystem::is_directory(path_)) return;
  above_stdio(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666), writing(path).c_str());
  unlink(std::filesystem::canonical(path_).c_str());
}

std::string TraceFile::write(const Trace& trace) const {
  std::vector<Track> tracks = trace.tracks();
  const std::string table = region_table(trace, tracks);
  const TraceEvents events{trace, std::move(tracks)};
  refuse_to_replace_other_than_trace(path_);
  PartWriter writer{path_, events.parts()};
  in_parallel(events.parts(), [&](std::size_t part) {
    Buffer text;
    writer.write(part, [&] {
      events.append(text, part);
      return text.view();
    });
  });
  return table + describe(path_, trace, events);
}

}  // namespace gpulog
