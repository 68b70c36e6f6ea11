#include "producer/link/local_reader.hpp"

#include "os/per_process.hpp"
#include "producer/trace/local_traces.hpp"
#include "sinks/lines/json_format.hpp"
#include "sinks/lines/line_sink.hpp"
#include "sinks/output/notice.hpp"
#include "sinks/series/series_sink.hpp"
#include "sinks/trace/trace_sink.hpp"

namespace gpulog {
namespace {

/// All sessions of a process share one file, and so one limit.
struct Rescue {
  explicit Rescue(std::unique_ptr<RescueFile> device) : file{device.get()}, output{std::move(device)} {}
  const RescueFile* file;
  Output output;
};
PerProcess<Rescue> the_rescue;

void add(u64& shared, u64 count) { __atomic_add_fetch(&shared, count, __ATOMIC_RELEASE); }

void set_place(abi::Diversion& diversion, std::string_view place) {
  diversion.place[place.copy(diversion.place, sizeof diversion.place - 1)] = 0;
}

/// Counts the records that the library reads, for a daemon that gets the ring later. Thinning changes nothing here.
class DiversionCount final : public Sink {
 public:
  DiversionCount(SegmentView segment, bool has_file) : segment_{std::move(segment)}, has_file_{has_file} {}

  void prepare(const Site& /*site*/) override {}

  Work accept(const Batch& batch, const std::shared_ptr<const Delivery>& /*delivery*/) override {
    abi::Diversion& diversion = segment_.header().diversion;
    for (const auto& [site, records] : batch.runs) {
      if (!site->routes.line || site->kind == Kind::kEvent) continue;
      add(has_file_ || site->kind != Kind::kStepRecord ? diversion.kept : diversion.unkept, records.size());
    }
    return nullptr;
  }

 private:
  SegmentView segment_;
  bool has_file_;
};

}  // namespace

LocalReader::LocalReader(Collector* collector, RescueFile::Options file)
    : collector_{collector}, file_{std::move(file)}, self_{Peer::of(geteuid())} {}

void LocalReader::add_line_sinks(const SegmentView& segment, const Ring& ring, bool keeps,
                                 std::vector<std::unique_ptr<Sink>>& sinks) const {
  sinks.push_back(std::make_unique<DiversionCount>(segment, keeps));
  set_place(segment.header().diversion, "the job's standard error");
  if (keeps) {
    const auto rescue =
        the_rescue.get([this] { return std::make_shared<Rescue>(std::make_unique<RescueFile>(file_)); });
    if (const std::string path = rescue->file->path(); !path.empty()) set_place(segment.header().diversion, path);
    const auto on_done = [segment, rescue](u64 written, u64 lost) {
      abi::Diversion& diversion = segment.header().diversion;
      if (written != 0)
        survive("the daemon will not name the file", [&] { set_place(diversion, rescue->file->path()); });
      add(diversion.kept, 0 - lost);
      add(diversion.unkept, lost);
    };
    sinks.push_back(std::make_unique<LineSink>(std::make_unique<JsonFormat>(ring),
                                               std::shared_ptr<Output>{rescue, &rescue->output},
                                               LineSink::Options{.loss = Loss::kUnkept, .on_done = on_done}));
  }
  sinks.push_back(std::make_unique<LineSink>(
      std::make_unique<TextFormat>(ring, wants_colour(STDERR_FILENO)), standard_error(),
      LineSink::Options{.takes_site = [](const Site& site) { return site.kind != Kind::kStepRecord; },
                        .loss = keeps ? Loss::kUnshown : Loss::kUnwritten}));
}

std::shared_ptr<Feed> LocalReader::read(const Segment& segment, bool meant_for_daemon, Feed::EndHandler on_end) {
  const Ring ring =
      describe_ring(segment.view().description(), self_, std::string{name_of(segment.memory().transport)});
  std::vector<std::unique_ptr<Sink>> sinks;
  if (!lease_) lease_ = series_.lease(ring);
  sinks.push_back(std::make_unique<SeriesSink>(lease_, ring));
  sinks.push_back(make_trace_sink(ring, LocalTraces::of_this_process()));
  if (collector_ != nullptr) {
    sinks.push_back(collector_->make_sink(ring));
  } else {
    add_line_sinks(segment.view(), ring, meant_for_daemon || !file_.wanted.empty(), sinks);
  }
  return drain_.add(Source::open(segment.view(), ring, options_), std::move(sinks),
                    drain_.heartbeat().take_on(segment.view()), std::move(on_end));
}

std::string LocalReader::describe(std::string (*view)(const JobSnapshot&)) const {
  std::string text;
  for (const JobSnapshot& job : series_.snapshot(Runs::kLatest)) text += view(job);
  return text;
}

}  // namespace gpulog
