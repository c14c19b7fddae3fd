#include "router/placer.h"

#include <algorithm>
#include <string_view>

#include "common/status.h"

namespace baton::router {
namespace {

// Only their ratios matter much, so links are not timed for this.
double BytesPerSecond(const v1::LinkPath& path) {
  if (path.staged()) return 1e9;
  if (path.kind() == "cuda_ipc") return 200e9;
  return path.kind() == "rdma" || path.kind() == "nccl" ? 20e9 : 1e9;
}

// Nominal until it has restored enough for the time of a call not to count.
double RestoredBytesPerSecond(const v1::WorkerStatus& status) {
  const v1::HostCacheStatus& cache = status.host_cache();
  const double bytes = static_cast<double>(cache.pages_restored()) *
                       static_cast<double>(status.page_bytes());
  return bytes >= 1e8 && cache.restore_seconds() > 0
             ? bytes / cache.restore_seconds()
             : 20e9;
}

std::span<const PrefixId> Ids(
    const google::protobuf::RepeatedField<uint64_t>& ids) {
  return {ids.data(), static_cast<size_t>(ids.size())};
}

}  // namespace

Placer::Placer(const std::vector<bool>& is_prefill)
    : accounts_(is_prefill.size()),
      prefills_(is_prefill.size()),
      decodes_(is_prefill.size()) {
  for (const bool prefill : is_prefill)
    candidates_.push_back({.is_prefill = prefill});
}

Shortlist& Placer::ListOf(int index) {
  return candidates_[index].is_prefill ? prefills_ : decodes_;
}

void Placer::Reset(int index, bool is_prefill) {
  if (index == std::ssize(candidates_)) {
    candidates_.emplace_back();
    accounts_.emplace_back();
    prefills_.AddWorker();
    decodes_.AddWorker();
  }
  BATON_CHECK(idle(index) && !candidates_[index].usable);
  ListOf(index).held().Clear(index);
  ListOf(index).coming().Clear(index);
  candidates_[index] = {.is_prefill = is_prefill};
  accounts_[index] = {};
}

void Placer::OnStatus(int index, const v1::WorkerStatus& status) {
  Candidate& worker = candidates_[index];
  worker.max_context = status.model().max_context();
  worker.weights = status.model().weights_fingerprint();
  worker.config = status.model().config_fingerprint();
  worker.protocol_version = std::max(1U, status.protocol_version());
  worker.max_image_tokens = status.model().max_image_tokens();
  worker.numerics = status.model().numerics();
  worker.local_prefill_tokens = status.local_prefill_tokens();
  // Until it has computed a prompt, it is taken to be like its peers. Were it
  // thought slower, it would get none before their queues were seconds long.
  double& peers = worker.is_prefill ? prefill_speed_ : decode_speed_;
  if (status.prompt_tokens_per_second() > 0)
    peers = status.prompt_tokens_per_second();
  if (peers > 0) worker.tokens_per_second = peers;
  Account& account = accounts_[index];
  if (status.max_running() > 0) {
    // Such as those that it has finished, and a slow client has yet to read.
    const int not_there = std::max(0, account.requests - status.requests());
    worker.max_running = status.max_running() + not_there;
    worker.max_load = worker.max_running + status.max_waiting();
  }
  account.page_size = status.page_size();
  if (status.page_size() > 0) {
    account.bytes_per_token =
        static_cast<double>(status.page_bytes()) / status.page_size();
    worker.restored_tokens_per_second =
        RestoredBytesPerSecond(status) / account.bytes_per_token;
    worker.free_tokens = int64_t{status.page_size()} *
                         (status.pages_total() - status.pages_pinned());
  }
  account.foreign_requests = std::max(0, status.requests() - account.requests);
  account.foreign_tokens =
      std::max<int64_t>(0, status.prompt_tokens_queued() - account.tokens);
  Charge(index, 0, 0);
}

void Placer::SetUsable(int index, bool usable) {
  candidates_[index].usable = usable;
  if (usable) page_size_ = accounts_[index].page_size;
  Charge(index, 0, 0);
}

void Placer::SetLink(int decode, int prefill, const v1::LinkPath* path) {
  auto& links = candidates_[decode].links;
  if (path == nullptr) {
    links.erase(prefill);
  } else {
    links[prefill] = BytesPerSecond(*path) / accounts_[decode].bytes_per_token;
  }
}

void Placer::CountLinking(int decode, int change) {
  candidates_[decode].linking += change;
}

void Placer::OnCache(int index, const v1::CacheEvents& events) {
  PrefixIndex& held = ListOf(index).held();
  if (events.reset()) held.Clear(index);
  held.Remove(index, Ids(events.removed()));
  held.Add(index, Ids(events.added()));
  held.Remove(index, Ids(events.host_removed()), PrefixIndex::Tier::kHost);
  held.Add(index, Ids(events.host_added()), PrefixIndex::Tier::kHost);
}

void Placer::ForgetCache(int index) { ListOf(index).held().Clear(index); }

std::optional<Placement> Placer::PlaceAmong(bool all, const Demand& demand) {
  const PromptPages none;
  std::vector<Option> options;
  prefills_.Append(demand.pages ? *demand.pages : none, all, options);
  decodes_.Append(demand.pages ? *demand.pages : none, all, options);
  return Place(candidates_, options, demand);
}

std::optional<Placement> Placer::Assign(const Demand& demand) {
  std::optional<Placement> placement = PlaceAmong(/*all=*/false, demand);
  if (!placement || placement->compromise)
    placement = PlaceAmong(/*all=*/true, demand);
  if (!placement) return placement;

  const int decode = placement->decode;
  Charge(decode, 1, 0);
  candidates_[decode].free_tokens -=
      placement->new_tokens;  // Until it reports.
  if (placement->prefill) Charge(*placement->prefill, 1, 0);
  Charge(placement->computer, 0, placement->uncached_tokens);
  if (const auto& pages = placement->pages) {
    decodes_.coming().Add(decode, pages->ids);
    if (placement->computer != decode)
      prefills_.coming().Add(placement->computer, pages->ids);
  }
  return placement;
}

void Placer::OnPromptDone(const Placement& placement) {
  if (placement.prefill) Charge(*placement.prefill, -1, 0);
  Charge(placement.computer, 0, -placement.uncached_tokens);
}

void Placer::OnEnd(const Placement& placement) {
  Charge(placement.decode, -1, 0);
  if (!placement.pages) return;
  decodes_.coming().Remove(placement.decode, placement.pages->ids);
  if (placement.computer != placement.decode)
    prefills_.coming().Remove(placement.computer, placement.pages->ids);
}

void Placer::Charge(int index, int requests, int64_t tokens) {
  Account& account = accounts_[index];
  account.requests += requests;
  account.tokens += tokens;
  BATON_CHECK(account.requests >= 0 && account.tokens >= 0);
  Candidate& worker = candidates_[index];
  worker.load = account.requests + account.foreign_requests;
  worker.backlog = account.tokens + account.foreign_tokens;
  ListOf(index).Update(index, worker);
}

}  // namespace baton::router
