// Which device each worker of `baton up` runs on.
#ifndef BATON_CLI_DEVICES_H_
#define BATON_CLI_DEVICES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::cli {

struct RoleRequest {
  int workers = 1;
  // The entries of --prefill-gpus or --decode-gpus, as typed.
  std::vector<std::string> gpus;
};

// The GPUs to use. With none, the workers run on the CPU.
struct Machine {
  int gpus = 0;
  // CUDA_VISIBLE_DEVICES, for messages: `gpus` already reflects it.
  std::string visible_devices;
};

struct Seat {
  int gpu = 0;      // An ordinal among the visible GPUs; 0 on the CPU.
  int sharers = 1;  // Workers on the same device, this one included.

  bool operator==(const Seat&) const = default;
};

struct Seating {
  std::vector<Seat> prefill;
  std::vector<Seat> decode;
};

// A role's workers take its GPUs in turn. A role without a list gets the GPUs
// that the other does not have, so that the roles share a GPU only when they
// must: a prompt on a decode worker's GPU would stall its streams.
absl::StatusOr<Seating> AssignDevices(const Machine& machine,
                                      const RoleRequest& prefill,
                                      const RoleRequest& decode);

}  // namespace baton::cli

#endif  // BATON_CLI_DEVICES_H_
