#include "decode_worker/prefill_links.h"

#include <utility>
#include <vector>

#include "common/log.h"
#include "common/status.h"

namespace baton {
namespace {

// Routers hear of a broken link within a second. Peers' addresses come and go.
constexpr std::chrono::minutes kBrokenLinkMemory(1);

}  // namespace

absl::StatusOr<PrefillLinks::Pointer> PrefillLinks::Connect(
    const v1::PrefillPeer& prefill, kvtransfer::TransferService& transfer) {
  if (Pointer known = Find(prefill)) return known;
  auto link = std::make_shared<PrefillLink>();
  BATON_ASSIGN_OR_RETURN(
      link->pages, transfer.Connect(prefill.address(), prefill.incarnation()));
  link->stub = v1::Prefill::NewStub(link->pages->channel());

  const v1::LinkPath& path = link->pages->path();
  LogInfo("linked to the prefill worker at {} over {}{}", prefill.address(),
          path.kind(), path.staged() ? ", staged through host memory" : "");
  Entry entry{prefill.incarnation(),
              link};  // The old one goes after the unlock.
  const absl::MutexLock lock(&mutex_);
  std::swap(entries_[prefill.address()], entry);
  return link;
}

PrefillLinks::Pointer PrefillLinks::Find(const v1::PrefillPeer& prefill) const {
  const absl::MutexLock lock(&mutex_);
  const auto found = entries_.find(prefill.address());
  if (found == entries_.end()) return nullptr;
  const Entry& entry = found->second;
  const bool sound = entry.incarnation == prefill.incarnation() && entry.link &&
                     entry.link->pages->health().ok();
  return sound ? entry.link : nullptr;
}

void PrefillLinks::DropBroken() {
  std::vector<Pointer> dropped;  // Closing can take a while: after the unlock.
  const absl::MutexLock lock(&mutex_);
  const auto now = std::chrono::steady_clock::now();
  std::erase_if(entries_, [now](const auto& item) {
    return !item.second.link && now - item.second.broken_at > kBrokenLinkMemory;
  });
  for (auto& [address, entry] : entries_) {
    if (!entry.link) continue;
    const absl::Status health = entry.link->pages->health();
    if (health.ok()) continue;
    LogWarning("the link to {} is broken: {}", address, MessageOf(health));
    entry.problem = MessageOf(health);
    entry.broken_at = now;
    dropped.push_back(std::exchange(entry.link, nullptr));
  }
}

void PrefillLinks::ReportBroken(v1::WorkerStatus& status) const {
  const absl::MutexLock lock(&mutex_);
  for (const auto& [address, entry] : entries_) {
    if (entry.link) continue;
    v1::BrokenLink& broken = *status.add_broken_links();
    broken.set_prefill_incarnation(entry.incarnation);
    broken.set_problem(entry.problem);
  }
}

}  // namespace baton
