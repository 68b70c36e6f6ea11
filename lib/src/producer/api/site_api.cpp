// The functions of gpulog.h that make sites at run time, and write to them.
#include <fmt/format.h>

#include <cstring>
#include <span>

#include "producer/api/guard.hpp"
#include "producer/api/handles.hpp"
#include "producer/api/run_time_site.hpp"
#include "producer/rings/catalog_entry.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): a C name.
struct gpulog_site {
  const gpulog::RunTimeSite* site;
  gpulog::Site parsed;
  gpulog::u32 needed_level;
};

namespace gpulog {
namespace {

const char* or_empty(const char* text) { return text == nullptr ? "" : text; }

/// Passes the site through the reader's own checks, so that a mistake is an error here and does not stop the ring.
Site checked_site(const abi::Entry& site) {
  const std::string entry = encode_entry(site);
  if (entry.size() > abi::kMaxEntryBytes)
    throw std::invalid_argument{"the site's names and format take more than 32 KiB"};
  try {
    return parse_entry(entry);
  } catch (const BadSegment& error) {
    throw std::invalid_argument{error.what()};
  }
}

void launch(SessionCore* session, const gpulog_site& site, std::span<const gpulog_source> sources,
            const gpulog_rows* rows, cuda::Stream stream) {
  const std::vector<Value>& values = site.parsed.values;
  if (sources.size() != values.size() || values.size() > detail::Gather::kMaxValues ||
      std::ranges::any_of(values, [](const Value& value) { return !value.is_number() || value.type.bytes > 8; })) {
    throw std::invalid_argument{"a launch needs one source for each value: up to 64 numbers of up to 64 bits"};
  }
  const abi::Handle handle = session != nullptr ? session->kernel_writers_handle() : abi::Handle{};
  const std::array<u32, 3> grid = rows != nullptr ? std::to_array(rows->grid) : std::array<u32, 3>{1, 1, 1};
  if ((handle.levels & site.needed_level) == 0 || std::ranges::count(grid, 0) != 0) return;

  detail::Gather gather{};
  for (const gpulog_source& source : sources) {
    gather.sources[gather.count] = {static_cast<const char*>(source.column), source.constant,
                                    values[gather.count].type.bytes};
    gather.value_bytes += values[gather.count++].type.bytes;
  }
  gather.wanted = rows != nullptr ? rows->wanted : nullptr;
  gather.site = site.site->in(handle, session->gpu());
  gather.handle = handle;
  void* arguments = &gather;
  session->gpu()->launch_grid("gpulog_kernel_gather", grid, 1, stream, &arguments);
}

}  // namespace
}  // namespace gpulog

using namespace gpulog;  // NOLINT(google-build-using-namespace): the C functions are outside it.

namespace {
gpulog_site no_site{};  // For when there is no memory or no room for another.
}

gpulog_site* gpulog_site_create(const gpulog_site_description* description) {
  return guarded("a site will log nothing", &no_site, [&] {
    const bool measures = description->is_measurement != 0;
    const abi::Entry site{.kind = measures ? abi::SiteKind::kMeasurement : abi::SiteKind::kMessage,
                          .level = static_cast<Level>(description->level),
                          .file = or_empty(description->file),
                          .line = description->line,
                          .function = or_empty(description->function),
                          .name = or_empty(description->name),
                          .format = or_empty(description->format),
                          .signature = or_empty(description->signature)};
    Site parsed = checked_site(site);
    return new gpulog_site{&RunTimeSite::of(site), std::move(parsed),
                           measures ? abi::kSessionOpen : 1U << description->level};
  });
}

void gpulog_site_destroy(gpulog_site* site) {
  if (site != &no_site) delete site;
}

int gpulog_site_write(gpulog_session* session, const gpulog_site* site, const void* bytes, size_t size) {
  return guarded_arguments([&] {
    if (site == nullptr || site == &no_site) return;
    const std::string_view record{static_cast<const char*>(bytes), size};
    if (size < site->parsed.value_bytes || size > abi::kMaxEventBytes ||
        Payload{site->parsed, record}.declared_bytes() != size) {
      throw std::invalid_argument{"the bytes do not suit the site's signature, or are more than 1 KiB"};
    }
    const abi::Handle handle = core_of(session) != nullptr ? core_of(session)->host_writers_handle() : abi::Handle{};
    if ((handle.levels & site->needed_level) != 0) write_from_host(handle, *site->site, site->parsed, record);
  });
}

int gpulog_site_launch(gpulog_session* session, const gpulog_site* site, const gpulog_source* sources, size_t count,
                       const gpulog_rows* rows, CUstream_st* stream) {
  return guarded_arguments([&] {
    if (site != nullptr && site != &no_site) launch(core_of(session), *site, {sources, count}, rows, stream);
  });
}
