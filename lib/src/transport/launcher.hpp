// What launchers such as Slurm, torchrun, MPI and Kubernetes tell a process about itself.
#pragma once

#include <map>
#include <string>

namespace gpulog {

/// Where known: `rank`, `run`, `k8s_pod` and `k8s_namespace`.
std::map<std::string, std::string> labels_from_launcher();

}  // namespace gpulog
