// Digests as the page reads them, from the daemon or from within a report. It is no stable interface.
#pragma once

#include <boost/json/object.hpp>

#include "digest/digest.hpp"

namespace gpulog {

/// Its row, with its verdict. Unless it is `with_text`, that says no more than the metrics do.
boost::json::object row_of(const Digest& digest, bool with_text);

/// Its fields and its kernels.
boost::json::object detail_of(const Digest& digest);

/// Their histories, each as x, y, x, y and so on. `daemon` names this start of the daemon, as in the list of runs.
std::string plots_of(const std::deque<Digest::Field>& fields, std::string_view daemon);

}  // namespace gpulog
