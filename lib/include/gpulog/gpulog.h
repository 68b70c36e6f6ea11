/* The C interface of libgpulog. C++ programs include <gpulog/gpulog.hpp>, which wraps it.
 *
 * All functions are thread-safe, and accept a null handle as one that does nothing. None sets the CUDA runtime's
 * last error or disturbs a stream capture, and only gpulog_session_open may wait for the GPU. */
#pragma once

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this header is C. */
#include <stddef.h>
#include <stdint.h>

#define GPULOG_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

struct CUstream_st; /* What cudaStream_t and CUstream point to. */

GPULOG_API const char* gpulog_version(void);

/* Why this thread's last failed call failed. Valid until its next failure. */
GPULOG_API const char* gpulog_last_error(void);

/* Sessions */

typedef struct gpulog_session gpulog_session;

typedef enum gpulog_on_full { GPULOG_ON_FULL_PATIENT, GPULOG_ON_FULL_WAIT, GPULOG_ON_FULL_DROP } gpulog_on_full;

/* Zero means the default in every member. The environment overrides `on_full` and `ring_bytes`. */
typedef struct gpulog_session_options {
  int host_only;     /* Leave the GPU alone, even where there is one. */
  int collect;       /* Keep the records for gpulog_collect, and never hand them to a daemon. */
  int on_full;       /* A gpulog_on_full. */
  size_t ring_bytes; /* Of each event ring: a power of two from 256 KiB to 1 GiB. */
  int gpu;           /* 1 + a device's ordinal, for its primary context instead of the current context. */
  int separate;      /* A host-only session that no other joins, and that gets only what is written to it by name. */
} gpulog_session_options;

/* Opens a session for the current GPU, or joins the one that it has; without a GPU the session is host-only.
 * `options` may be null. Returns null only for a bad argument. */
GPULOG_API gpulog_session* gpulog_session_open(const char* app, const gpulog_session_options* options);

/* The last close delivers what has been written. It does not wait for kernels that are still running, and says so if
 * there are any. */
GPULOG_API void gpulog_session_close(gpulog_session* session);

/* Waits until all that has been written is delivered. Returns 0 if the reader stopped making progress first. */
GPULOG_API int gpulog_session_flush(gpulog_session* session);

/* From 0 (trace) to 4 (error), or 5 for off. Applies to later launches, those of captured graphs included. */
GPULOG_API void gpulog_session_set_level(gpulog_session* session, int level);

/* While it is paused, a step that stops is no stall. Pauses nest: each call with 1 needs one with 0. */
GPULOG_API void gpulog_session_set_paused(gpulog_session* session, int paused);

/* For a pool's worker: a SIGTERM from `by_pid` then closes its sessions before it ends the process, and is no death.
   It does nothing if the program handles or ignores that signal. */
GPULOG_API void gpulog_expect_dismissal(int by_pid);

/* For a program that is about to end by another way than exit(): closes its sessions as exit(status) would. Their
   handles stay valid, and do nothing, so other threads may go on logging. */
GPULOG_API void gpulog_close_all(int status);

GPULOG_API int gpulog_session_on_gpu(const gpulog_session* session);

/* Step rings */

typedef struct gpulog_step_ring gpulog_step_ring;

typedef struct gpulog_step_declaration {
  uint32_t kernel_id;   /* 0 to 255. */
  uint32_t record_type; /* 0 to 255. */
  const char* kernel;
  const char* record;
  const char* const* fields;
  size_t field_count; /* At most 12. */
} gpulog_step_declaration;

/* Zero means the default in every member but `first_step`. */
typedef struct gpulog_step_layout {
  uint32_t slots; /* A power of two. */
  uint32_t records_per_step;
  uint32_t types_per_kernel;
  uint32_t magic;
  uint64_t first_step; /* The step that the first tick starts; at least 1. */
  uint32_t line_every; /* Log every Nth step only. Metrics still see every record. */
} gpulog_step_layout;

/* What a writer needs; gpulog::StepView wraps it. All zero does nothing. */
typedef struct gpulog_step_view {
  void* records;
  void* control;
  uint64_t* totals;
  uint32_t slots;
  uint32_t records_per_step;
  uint32_t types_per_kernel;
  uint32_t magic;
  uint64_t* wrong_side; /* Null for a host-only ring. */
} gpulog_step_view;

/* `layout` may be null. Returns null only for a bad declaration or layout. */
GPULOG_API gpulog_step_ring* gpulog_step_ring_open(gpulog_session* session, const gpulog_step_declaration* declarations,
                                                   size_t count, const gpulog_step_layout* layout);
GPULOG_API void gpulog_step_ring_close(gpulog_step_ring* ring);

/* Starts the next step: in stream order on a GPU, where it can be captured, and at once in a host-only session. */
GPULOG_API void gpulog_step_ring_tick(gpulog_step_ring* ring, struct CUstream_st* stream);

GPULOG_API gpulog_step_view gpulog_step_ring_view(const gpulog_step_ring* ring);

/* Writes a record from the calling thread, in a host-only session. */
GPULOG_API void gpulog_step_ring_record(gpulog_step_ring* ring, uint32_t kernel_id, uint32_t record_type,
                                        const float* values, size_t count);

/* The two pointers of a program with its own writer or its own tick. They stay valid until the process exits. */
GPULOG_API void* gpulog_step_ring_records(gpulog_step_ring* ring);
GPULOG_API uint32_t* gpulog_step_ring_counter(gpulog_step_ring* ring);

/* Timing, in the session of the current GPU or else the host-only one */

typedef struct gpulog_timer gpulog_timer;
GPULOG_API gpulog_timer* gpulog_timer_start(const char* name, struct CUstream_st* stream);
GPULOG_API void gpulog_timer_stop(gpulog_timer* timer);

/* Adds a duration that was measured some other way. */
GPULOG_API void gpulog_record_duration(gpulog_session* session, const char* name, uint64_t duration_ns);

/* The same for a kernel that a profiler has timed, which a trace shows on its stream. */
GPULOG_API void gpulog_record_kernel(gpulog_session* session, const char* name, uint64_t start_unix_ns,
                                     uint64_t end_unix_ns, uint32_t gpu, uint32_t stream);

/* Flushes, and gives a table of the session's durations, whether a daemon or the library has read them.
 * The text is valid until the thread's next call. */
GPULOG_API const char* gpulog_kernel_report(gpulog_session* session);

/* Holds a stream until the release, which returns 0 if the timeout came first. Needs no session. */
typedef struct gpulog_gate gpulog_gate;
GPULOG_API gpulog_gate* gpulog_gate_hold(struct CUstream_st* stream, uint64_t timeout_ns);
GPULOG_API int gpulog_gate_release(gpulog_gate* gate);

/* Traces, of all sessions of this process, those that open meanwhile included */

typedef struct gpulog_trace gpulog_trace;

/* Turns regions on for later launches. Null if `path` cannot be written, or the daemon refuses. */
GPULOG_API gpulog_trace* gpulog_trace_start(const char* path);

/* Writes the file, gzipped if its name ends in .gz, and frees the trace. It waits for no kernel. Returns the table of
 * regions, which is valid until the thread's next call; or null if the file could not be written. */
GPULOG_API const char* gpulog_trace_finish(gpulog_trace* trace);

/* For other languages. Functions that return int give 0 for a bad argument, with gpulog_last_error set. */

typedef struct gpulog_tensor {
  const char* name;
  const void* data;
  char type; /* A code from gpulog/abi/field_type.hpp; or for fp8, 'm' (E4M3) or 'M' (E5M2). */
  size_t dimensions;
  const int64_t* shape;
  const int64_t* strides; /* In elements; null for dense. */
} gpulog_tensor;

/* Records each tensor's figures: at once if they are `on_host`, and otherwise in stream order. */
GPULOG_API int gpulog_watch(gpulog_session* session, const char* group, const gpulog_tensor* tensors, size_t count,
                            int on_host, struct CUstream_st* stream);

typedef struct gpulog_site gpulog_site;

typedef struct gpulog_site_description {
  int is_measurement; /* Its fields become gauges, like those of a step record. Otherwise it is a message. */
  int level;
  const char* file;
  uint32_t line;
  const char* function;  /* A measurement's kernel. */
  const char* name;      /* A measurement's record. */
  const char* format;    /* With braces; for a measurement, the names of its fields, one to a line. */
  const char* signature; /* See gpulog/abi/field_type.hpp. */
} gpulog_site_description;

/* Null for a bad description. A site works in any session. */
GPULOG_API gpulog_site* gpulog_site_create(const gpulog_site_description* description);
GPULOG_API void gpulog_site_destroy(gpulog_site* site);

/* Writes one record from the calling thread. The bytes are packed as the signature says. */
GPULOG_API int gpulog_site_write(gpulog_session* session, const gpulog_site* site, const void* bytes, size_t size);

typedef struct gpulog_source {
  const void* column; /* In device memory, with an element for each row; or null for `constant`. */
  uint64_t constant;
} gpulog_source;

typedef struct gpulog_rows {
  uint32_t grid[3];      /* A row for each block, which the record names as its place. */
  const uint8_t* wanted; /* In device memory: a byte for each row, zero to skip it. May be null. */
} gpulog_rows;

/* Writes records in stream order, from a source for each value. With null `rows`, one record. */
GPULOG_API int gpulog_site_launch(gpulog_session* session, const gpulog_site* site, const gpulog_source* sources,
                                  size_t count, const gpulog_rows* rows, struct CUstream_st* stream);

/* Makes the macros work in code that NVRTC compiled. Give its CUmodule, or null and one of its CUfunctions.
 * The module must stay loaded until the session closes. */
GPULOG_API int gpulog_session_bind(gpulog_session* session, void* module, void* function);

/* The ordinal of the calling thread's CUDA context's device, or -1 if it has none. It never starts CUDA. */
GPULOG_API int gpulog_current_gpu(void);

/* Whether all work on the stream has finished. A stream that is being captured is not asked, and is not idle. */
GPULOG_API int gpulog_stream_is_idle(gpulog_session* session, struct CUstream_st* stream);

/* Makes the later work of `stream` wait for what is now queued in `other`. */
GPULOG_API void gpulog_stream_await(gpulog_session* session, struct CUstream_st* stream, struct CUstream_st* other);

/* For a program that is about to end: waits so long for the work of all streams, and returns whether that has finished.
 * Unlike all other functions, it ends a capture that is in progress. */
GPULOG_API int gpulog_await_last_work(gpulog_session* session, uint64_t timeout_ns);

/* Collecting, in a session opened with `collect` */

typedef struct gpulog_value {
  const char* name; /* Empty for a bare placeholder. */
  char type;        /* A code from gpulog/abi/field_type.hpp. */
  const char* data; /* The value as the writer held it; for a string, its bytes. */
  size_t size;
} gpulog_value;

typedef struct gpulog_record {
  int64_t time_ns;
  uint64_t step; /* UINT64_MAX for none. */
  int level;
  const char* event; /* Empty, but for gpulog's own records. */
  const char* file;
  uint32_t line;
  const char* function; /* A step record's kernel. */
  uint32_t dimensions;  /* Of the launch; 0 for a host thread or a step record. */
  uint32_t block[3];
  uint32_t thread[3];
  const char* message;
  const char* text; /* The whole line, as the library would print it. */
  const gpulog_value* values;
  size_t value_count;
} gpulog_record;

/* Flushes, then calls `visit` for each record since the last call, in order. A record is valid during its visit.
 * Returns 0 if the session does not collect. */
GPULOG_API int gpulog_collect(gpulog_session* session, void (*visit)(const gpulog_record*, void*), void* context);

/* Used by the C++ headers */

/* Gives the device address of a source file's handle in the current context, or null. With `only_start` it starts
   the file's CUDA runtime, and does no more. */
typedef void* (*gpulog_locator)(int only_start);
GPULOG_API void gpulog_module_add(gpulog_locator locate, uint32_t control_version);
GPULOG_API void gpulog_module_remove(gpulog_locator locate);

GPULOG_API const void* gpulog_host_handle(uint32_t control_version) __attribute__((const));
GPULOG_API void gpulog_host_site_unheard(void);
GPULOG_API void gpulog_host_assert_unheard(const char* file, uint32_t line, const char* condition);
GPULOG_API uint64_t gpulog_host_clock_ns(void);
GPULOG_API uint32_t gpulog_host_thread_id(void) __attribute__((pure));
GPULOG_API uint32_t gpulog_host_thread_place(void);
GPULOG_API void gpulog_host_pause(uint32_t nanoseconds);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */
