// Sites that are made at run time, for timers, profilers and other languages. They use the macros' own writer.
#pragma once

#include <map>

#include "gpulog/device/event_writer.hpp"
#include "producer/gpu.hpp"

namespace gpulog {

/// Keeps a copy of `site` and its text, for good, where the writers of `gpu` (or with null, of the host) can read it.
/// The result has no `control`. Equal sites are kept once. Throws when the room for them is used up.
detail::SiteRef intern_site(Gpu* gpu, const detail::Site& site, const char* signature);

/// Writes a record from the calling thread, to the session that host threads log to. `bytes` suit the signature.
/// A `level` of Level::kOff means a record that no level turns off.
void write_from_host(detail::SiteRef site, Level level, std::string_view bytes);

}  // namespace gpulog
