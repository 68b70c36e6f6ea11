// gpulog_watch.
#include <fmt/format.h>

#include <bit>

#include "producer/api/guard.hpp"
#include "producer/api/handles.hpp"
#include "producer/api/run_time_site.hpp"
#include "producer/watch/tensors.hpp"
#include "producer/watch/watch_launch.hpp"

namespace gpulog {
namespace {

void launch_on(Gpu& gpu, detail::WatchLaunch& launch, cuda::Stream stream) {
  std::vector<detail::Tensor*> tensors;
  for (detail::Tensor& tensor : std::span{launch.tensors, launch.count}) tensors.push_back(&tensor);
  launch.space = std::bit_cast<detail::WatchSpace*>(gpu.workspaces().of(stream, sizeof(detail::WatchSpace)));
  void* arguments = &launch;
  gpu.launch_grid("gpulog_kernel_watch", {assign_blocks(tensors, 0, resident_blocks(gpu)), 1, 1}, detail::kWatchThreads,
                  stream, &arguments);
}

void watch(SessionCore* session, const std::string& group, std::span<const gpulog_tensor> given, bool on_host,
           cuda::Stream stream) {
  std::vector<detail::Tensor> tensors;
  for (const gpulog_tensor& each : given) {
    const std::string_view name = each.name == nullptr ? "" : each.name;
    if (name.size() - 1 >= abi::kMaxNameBytes || group.size() - 1 >= abi::kMaxNameBytes)
      throw std::invalid_argument{fmt::format("cannot watch \"{}\": a name has 1 to 256 bytes", name)};
    tensors.push_back(simplified(each));
  }
  if (session == nullptr) return;
  Gpu* gpu = on_host ? nullptr : session->gpu();
  const abi::Handle handle = on_host ? session->host_writers_handle() : session->kernel_writers_handle();
  if ((handle.levels & abi::kSessionOpen) == 0) return;

  detail::WatchLaunch launch{};
  launch.handle = handle;
  launch.nan_site = RunTimeSite::of({abi::SiteKind::kCheck, Level::kError, abi::Syntax::kBraces, "watch", 0, "watch",
                                     "no NaN", "{group} {tensor} has {count} NaN", "ssQ"})
                        .in(handle, gpu);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    launch.tensors[launch.count] = tensors[i];
    launch.sites[launch.count] = figure_sites(abi::SiteKind::kFigures, group.c_str(), given[i].name, handle, gpu);
    if (gpu == nullptr) {
      const detail::Partial whole = measure_on_host(tensors[i], 1);
      write_figures(handle, launch.sites[0], whole);
      if (whole.nans != 0) report_nans(launch, 0, whole.nans);
    } else if (++launch.count == detail::kTensorsPerLaunch || i + 1 == tensors.size()) {
      launch_on(*gpu, launch, stream);
      launch.count = 0;
    }
  }
}

}  // namespace
}  // namespace gpulog

int gpulog_watch(gpulog_session* session, const char* group, const gpulog_tensor* tensors, size_t count, int on_host,
                 CUstream_st* stream) {
  return gpulog::guarded_arguments([&] {
    gpulog::watch(gpulog::core_of(session), group == nullptr ? "" : group, {tensors, count}, on_host != 0, stream);
  });
}
