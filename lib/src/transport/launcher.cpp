#include "transport/launcher.hpp"

#include "transport/socket.hpp"

namespace gpulog {

std::map<std::string, std::string> labels_from_launcher() {
  std::map<std::string, std::string> labels;
  const auto take_first = [&labels](const char* label, std::initializer_list<const char*> variables) {
    for (const char* variable : variables) {
      const std::string value = environment(variable);
      if (!value.empty() && value != "none") labels.emplace(label, value);  // torchrun's default run id is "none".
    }
  };
  // The innermost launcher comes first: torchrun under srun gives every process of a node the same SLURM_PROCID.
  take_first("rank", {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"});
  take_first("run", {"SLURM_JOB_ID", "TORCHELASTIC_RUN_ID", "PBS_JOBID", "LSB_JOBID"});
  take_first("k8s_pod", {"POD_NAME"});
  take_first("k8s_namespace", {"POD_NAMESPACE"});
  if (!environment("KUBERNETES_SERVICE_HOST").empty()) take_first("k8s_pod", {"HOSTNAME"});
  return labels;
}

}  // namespace gpulog
