// What this process may use of its machine, containers' limits included.
#ifndef BATON_KERNELS_CPU_HOST_LIMITS_H_
#define BATON_KERNELS_CPU_HOST_LIMITS_H_

#include <string>

#include "kernels/device.h"

namespace baton::kernels::cpu {

// Both read /proc and /sys/fs/cgroup (version 1 or 2) under `root`. A file that
// is missing or unreadable sets no limit.

// The cores in the affinity mask, or the CPU quota rounded up if that is less.
int UsableCores(const std::string& root = "");

// The page cache counts as free.
MemoryInfo UsableMemory(const std::string& root = "");

}  // namespace baton::kernels::cpu

#endif  // BATON_KERNELS_CPU_HOST_LIMITS_H_
