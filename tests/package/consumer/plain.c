#include <gpulog/gpulog.h>

int main(void) {
  const gpulog_session_options options = {.host_only = 1};
  gpulog_session* session = gpulog_session_open("plain", &options);
  const char* const fields[] = {"loss"};
  const gpulog_step_declaration declaration = {0, 0, "main", "result", fields, 1};
  gpulog_step_ring* ring = gpulog_step_ring_open(session, &declaration, 1, NULL);
  const float loss = 0.25F;
  gpulog_step_ring_tick(ring, NULL);
  gpulog_step_ring_record(ring, 0, 0, &loss, 1);
  gpulog_step_ring_close(ring);
  gpulog_session_close(session);
  return ring == NULL;
}
