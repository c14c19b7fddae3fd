#include "kernels/cpu/host_limits.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <optional>
#include <string_view>
#include <vector>

namespace baton::kernels::cpu {
namespace {

// The number after the word `key`, or the first word if `key` is empty. Both
// spellings of "no limit", "max" and -1, give nothing.
std::optional<int64_t> ReadNumber(const std::string& path,
                                  std::string_view key = "") {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  int64_t value = 0;
  if (file >> value && value >= 0) return value;
  return std::nullopt;
}

// The folders of the process's cgroup and of its ancestors, whose limits all
// apply. In a container only the topmost may exist.
std::vector<std::string> CgroupFolders(const std::string& root,
                                       const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string id, names, path; std::getline(file, id, ':') &&
                                    std::getline(file, names, ':') &&
                                    std::getline(file, path);) {
    std::string mount = root + "/sys/fs/cgroup";
    if (!names.empty()) {
      if (("," + names + ",").find("," + controller + ",") == names.npos) {
        continue;
      }
      mount += "/" + controller;
    }
    for (size_t end = path.size(); end > 1 && end != path.npos;
         end = path.rfind('/', end - 1)) {
      folders.push_back(mount + path.substr(0, end));
    }
    folders.push_back(mount);
  }
  return folders;
}

int64_t AffinityCores() {
  cpu_set_t mask;
  return sched_getaffinity(0, sizeof(mask), &mask) == 0
             ? CPU_COUNT(&mask)
             : sysconf(_SC_NPROCESSORS_ONLN);
}

struct MemoryFiles {
  const char* limit;
  const char* usage;
  const char* cache_keys[2];
};

constexpr MemoryFiles kMemoryFiles[] = {
    {"/memory.max", "/memory.current", {"active_file", "inactive_file"}},
    {"/memory.limit_in_bytes",
     "/memory.usage_in_bytes",
     {"total_active_file", "total_inactive_file"}},
};

}  // namespace

int UsableCores(const std::string& root) {
  int64_t cores = AffinityCores();
  for (const std::string& folder : CgroupFolders(root, "cpu")) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
      quota = ReadNumber(folder + "/cpu.cfs_quota_us").value_or(0);
      period = ReadNumber(folder + "/cpu.cfs_period_us").value_or(0);
    }
    if (quota > 0 && period > 0) {
      cores = std::min(cores, (quota + period - 1) / period);
    }
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

MemoryInfo UsableMemory(const std::string& root) {
  const auto meminfo = [&](std::string_view key, int fallback_pages) {
    const auto kib = ReadNumber(root + "/proc/meminfo", key);
    return kib ? *kib * 1024 : sysconf(fallback_pages) * sysconf(_SC_PAGESIZE);
  };
  int64_t total = meminfo("MemTotal:", _SC_PHYS_PAGES);
  int64_t free = meminfo("MemAvailable:", _SC_AVPHYS_PAGES);
  for (const std::string& folder : CgroupFolders(root, "memory")) {
    for (const MemoryFiles& files : kMemoryFiles) {
      const auto limit = ReadNumber(folder + files.limit);
      if (!limit) continue;
      int64_t used = ReadNumber(folder + files.usage).value_or(0);
      for (const char* key : files.cache_keys) {
        used -= ReadNumber(folder + "/memory.stat", key).value_or(0);
      }
      total = std::min(total, *limit);
      free = std::min(free, *limit - std::clamp<int64_t>(used, 0, *limit));
    }
  }
  return {static_cast<size_t>(total), static_cast<size_t>(free)};
}

}  // namespace baton::kernels::cpu
