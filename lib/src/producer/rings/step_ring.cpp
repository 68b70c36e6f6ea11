#include "producer/rings/step_ring.hpp"

#include "gpulog/device/tick.hpp"
#include "sinks/output/notice.hpp"

namespace gpulog {
namespace {

const RingContext& with_geometry(RingContext& context, const StepPlan& plan) {
  abi::Description& description = context.description;
  description.kind = abi::kStepSource;
  description.slots = plan.layout.slots;
  description.catalog_bytes = static_cast<u32>(plan.catalog.size());
  description.cells = abi::kFixedTotals;
  if (description.line_every == 0) description.line_every = plan.layout.line_every;
  description.records_per_step = plan.layout.records_per_step;
  description.types_per_kernel = plan.layout.types_per_kernel;
  description.step_magic = plan.layout.magic;
  description.first_step = plan.layout.first_step;
  return context;
}

}  // namespace

StepWriterSide::StepWriterSide(RingContext context, const StepPlan& plan)
    : WriterSide{with_geometry(context, plan), plan.catalog},
      control_{allocate<abi::StepControl>(sizeof(abi::StepControl) + plan.layout.records_per_step * sizeof(u64))} {
  const abi::Layout& layout = segment_->view().layout();
  abi::StepControl control{};
  control.counter = control.known_cursor = plan.layout.first_step - 1;
  control.header = segment_->expose<abi::Header>(0);
  control.ticks = segment_->expose<abi::Tick>(layout.ticks);
  control.tick_mask = layout.tick_count - 1;
  control.lap = plan.layout.slots / plan.layout.records_per_step;
  write(control_, &control, sizeof control);

  const auto as_c = [](u64* words) { return reinterpret_cast<uint64_t*>(words); };
  view_ = {segment_->expose<void>(layout.slots),
           control_,
           as_c(gpu_ != nullptr ? &control_->totals[0] : segment_totals()),
           plan.layout.slots,
           plan.layout.records_per_step,
           plan.layout.types_per_kernel,
           plan.layout.magic,
           gpu_ != nullptr ? as_c(segment_totals() + abi::kWrongSide) : nullptr};
}

void StepWriterSide::tick(cuda::Stream stream) {
  if (gpu_ == nullptr) return detail::tick(*control_);
  try {
    gpu_->launch("gpulog_kernel_tick", stream, control_);
  } catch (const std::runtime_error& error) {
    if (!tick_failed_.exchange(true)) notice(error, "the step does not advance");
  }
}

bool StepWriterSide::fetch_totals() {
  abi::StepControl control{};
  if (gpu_ != nullptr) {
    gpu_->read(&control, std::bit_cast<cuda::Pointer>(control_), sizeof control);
    for (u32 cell = 0; cell < abi::kFixedTotals; ++cell) {
      if (cell != abi::kWrongSide && cell != abi::kWaitedNs) set_total(cell, control.totals[cell]);
    }
  }
  store_shared(&segment_->status().claimed, gpu_ != nullptr ? control.counter : load_shared(counter()));
  return true;
}

}  // namespace gpulog
