#include "router/fleet.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "common/log.h"
#include "common/status.h"

namespace baton::router {
namespace {

using LinkStatus = v1::GetStatusResponse::Link;

constexpr absl::Duration kFirstBackOff = absl::Milliseconds(100);
constexpr absl::Duration kLongestBackOff = absl::Seconds(5);
// A link that breaks sooner than this keeps the back-off that it had reached.
constexpr absl::Duration kProvenAfter = absl::Seconds(10);
// A status written before a link was mended can arrive after the news that it
// was. Workers repeat their reports, so a true one is only put off.
constexpr absl::Duration kStaleStatusWindow = absl::Milliseconds(500);

std::string_view RoleName(v1::WorkerRole role) {
  if (role == v1::WORKER_ROLE_PREFILL) return "prefill";
  return role == v1::WORKER_ROLE_DECODE ? "decode" : "unknown";
}

std::string_view OrNone(std::string_view text) {
  return text.empty() ? "none" : text;
}

// What stands in for the status of a worker that cannot be asked.
v1::WorkerStatus Placeholder(const std::string& id, v1::WorkerRole role,
                             v1::WorkerState state) {
  v1::WorkerStatus status;
  status.set_id(id);
  status.set_role(role);
  status.set_state(state);
  return status;
}

}  // namespace

bool Fleet::Link::settled() const {
  return state == LinkStatus::STATE_READY || state == LinkStatus::STATE_REFUSED;
}

Fleet::Fleet(std::span<const WorkerAddress> workers,
             std::string tokenizer_fingerprint)
    : tokenizer_fingerprint_(std::move(tokenizer_fingerprint)) {
  for (const WorkerAddress& listed : workers) {
    workers_.push_back(
        {.listed = listed,
         .status = Placeholder("", listed.role, v1::WORKER_STATE_STARTING),
         .problem = "not reached yet"});
    candidates_.push_back(
        {.is_prefill = listed.role == v1::WORKER_ROLE_PREFILL});
  }
}

std::string Fleet::Objection(const Worker& worker) const {
  const v1::WorkerStatus& status = worker.status;
  if (status.role() != worker.listed.role) {
    return fmt::format("its role is {}, but it is listed under --{}",
                       RoleName(status.role()), RoleName(worker.listed.role));
  }
  const std::string& theirs = status.model().tokenizer_fingerprint();
  if (status.has_model() && theirs != tokenizer_fingerprint_) {
    return fmt::format(
        "its tokenizer_fingerprint is {}, but the router's is {}: give both "
        "the same tokenizer.json",
        OrNone(theirs), OrNone(tokenizer_fingerprint_));
  }
  return "";
}

void Fleet::OnStatus(int index, const v1::WorkerStatus& status,
                     absl::Time now) {
  Worker& worker = workers_[index];
  Candidate& candidate = candidates_[index];
  const bool restarted = status.incarnation() != worker.status.incarnation();
  worker.status = status;
  worker.connected = true;
  worker.foreign = std::max(0, status.requests() - worker.assigned);
  AddLoad(index, 0);
  candidate.max_context = status.model().max_context();

  std::string problem = Objection(worker);
  if (!problem.empty() && problem != worker.problem) {
    LogWarning("not using {} at {}: {}", status.id(), worker.listed.address,
               problem);
  }
  worker.problem = std::move(problem);
  const bool usable =
      status.state() == v1::WORKER_STATE_READY && worker.problem.empty();
  if (restarted || usable != candidate.usable) {
    if (usable) {
      LogInfo("{} at {} is ready", status.id(), worker.listed.address);
    }
    candidate.usable = usable;
    ResetLinks(index);
  }
  NoteBrokenLinks(index, now);
  NoteIfWarm();
}

void Fleet::OnLost(int index, const std::string& cause) {
  Worker& worker = workers_[index];
  if (!worker.connected) {
    if (worker.status.state() == v1::WORKER_STATE_STARTING) {
      worker.problem = "not reached yet: " + cause;
    }
    return;
  }
  const bool expected = worker.status.state() == v1::WORKER_STATE_DRAINING;
  (expected ? LogInfo : LogWarning)("{} at {} is down: {}", worker.status.id(),
                                    worker.listed.address, cause);
  worker.status = Placeholder(worker.status.id(), worker.status.role(),
                              v1::WORKER_STATE_DOWN);
  worker.connected = false;
  worker.problem = "lost: " + cause;
  candidates_[index].usable = false;
  ResetLinks(index);
}

// Forgets the worker's links, and plans new ones if it is usable.
void Fleet::ResetLinks(int index) {
  const bool is_prefill = candidates_[index].is_prefill;
  for (int other = 0; other < std::ssize(workers_); ++other) {
    if (candidates_[other].is_prefill == is_prefill) continue;
    const int decode = is_prefill ? other : index;
    const int prefill = is_prefill ? index : other;
    workers_[decode].links.erase(prefill);
    if (candidates_[decode].usable && candidates_[prefill].usable) {
      workers_[decode].links.try_emplace(prefill);
    }
    if (is_prefill) UpdateLinked(decode);
  }
  if (!is_prefill) UpdateLinked(index);
}

void Fleet::NoteBrokenLinks(int decode, absl::Time now) {
  for (const v1::BrokenLink& broken : status(decode).broken_links()) {
    for (auto& [prefill, link] : workers_[decode].links) {
      if (status(prefill).incarnation() != broken.prefill_incarnation() ||
          link.state != LinkStatus::STATE_READY ||
          now - link.ready_at < kStaleStatusWindow) {
        continue;
      }
      if (now - link.ready_at >= kProvenAfter) link.back_off = {};
      Break(decode, prefill, broken.problem(), now);
      UpdateLinked(decode);
    }
  }
}

void Fleet::Break(int decode, int prefill, std::string_view problem,
                  absl::Time now) {
  Link& link = workers_[decode].links.at(prefill);
  if (link.problem != problem) {
    LogWarning("the link from {} to {} is broken: {}", status(prefill).id(),
               status(decode).id(), problem);
  }
  link.state = LinkStatus::STATE_BROKEN;
  link.problem = problem;
  link.back_off = std::clamp(2 * link.back_off, kFirstBackOff, kLongestBackOff);
  link.retry_at = now + link.back_off;
}

void Fleet::UpdateLinked(int decode) {
  Candidate& candidate = candidates_[decode];
  candidate.linked.clear();
  candidate.linking = false;
  for (const auto& [prefill, link] : workers_[decode].links) {
    if (link.state == LinkStatus::STATE_READY) {
      candidate.linked.push_back(prefill);
    } else if (link.state == LinkStatus::STATE_CONNECTING) {
      candidate.linking = true;
    }
  }
}

std::vector<LinkAttempt> Fleet::TakeDueLinks(absl::Time now) {
  std::vector<LinkAttempt> attempts;
  for (int decode = 0; decode < std::ssize(workers_); ++decode) {
    for (auto& [prefill, link] : workers_[decode].links) {
      if (link.settled() || link.serial != 0 || now < link.retry_at) {
        continue;
      }
      link.serial = ++last_serial_;
      attempts.push_back({.decode = decode,
                          .prefill = prefill,
                          .prefill_incarnation = status(prefill).incarnation(),
                          .serial = link.serial});
    }
  }
  return attempts;
}

void Fleet::OnLinkResult(const LinkAttempt& attempt,
                         const absl::StatusOr<v1::LinkPath>& result,
                         absl::Time now) {
  std::map<int, Link>& links = workers_[attempt.decode].links;
  const auto found = links.find(attempt.prefill);
  // The answer may be about a process that has since gone.
  if (found == links.end() || found->second.serial != attempt.serial) return;
  Link& link = found->second;
  link.serial = 0;
  const std::string pair = fmt::format("{} to {}", status(attempt.decode).id(),
                                       status(attempt.prefill).id());
  if (result.ok()) {
    link.state = LinkStatus::STATE_READY;
    link.problem.clear();
    link.path = *result;
    link.ready_at = now;
    LogInfo("linked {}", pair);
  } else if (absl::IsFailedPrecondition(result.status())) {
    link.state = LinkStatus::STATE_REFUSED;
    link.problem = MessageOf(result.status());
    LogWarning("refused to link {}: {}", pair, link.problem);
  } else {
    Break(attempt.decode, attempt.prefill, MessageOf(result.status()), now);
  }
  UpdateLinked(attempt.decode);
  NoteIfWarm();
}

std::optional<Placement> Fleet::Assign(const Demand& demand) {
  const std::optional<Placement> placement = Place(candidates_, demand);
  if (placement) {
    AddLoad(placement->decode, 1);
    if (placement->prefill) AddLoad(*placement->prefill, 1);
  }
  return placement;
}

void Fleet::Release(int index) { AddLoad(index, -1); }

// A worker's own count lags, so a burst would all go to one worker. It is used
// only for the requests that other routers sent.
void Fleet::AddLoad(int index, int requests) {
  Worker& worker = workers_[index];
  worker.assigned += requests;
  BATON_CHECK(worker.assigned >= 0);
  candidates_[index].load = worker.assigned + worker.foreign;
}

void Fleet::NoteIfWarm() {
  const auto settled = [](const auto& entry) { return entry.second.settled(); };
  warm_ = warm_ || std::ranges::all_of(workers_, [&](const Worker& worker) {
            return worker.status.state() == v1::WORKER_STATE_READY &&
                   std::ranges::all_of(worker.links, settled);
          });
}

bool Fleet::healthy() const {
  return warm_ && std::ranges::any_of(candidates_, [](const Candidate& worker) {
           return worker.usable && !worker.is_prefill;
         });
}

int Fleet::max_context() const {
  int largest = 0;
  for (const Candidate& worker : candidates_) {
    if (worker.usable && !worker.is_prefill) {
      largest = std::max(largest, worker.max_context);
    }
  }
  return largest;
}

v1::GetStatusResponse Fleet::Describe() const {
  v1::GetStatusResponse response;
  for (const Worker& worker : workers_) {
    v1::GetStatusResponse::Worker& entry = *response.add_workers();
    entry.set_address(worker.listed.address);
    *entry.mutable_status() = worker.status;
    entry.set_problem(worker.problem);
    for (const auto& [prefill, link] : worker.links) {
      LinkStatus& link_entry = *response.add_links();
      link_entry.set_prefill_id(status(prefill).id());
      link_entry.set_decode_id(worker.status.id());
      link_entry.set_state(link.state);
      link_entry.set_problem(link.problem);
      if (link.state == LinkStatus::STATE_READY) {
        *link_entry.mutable_path() = link.path;
      }
    }
  }
  response.set_healthy(healthy());
  AddWarnings(response);
  return response;
}

std::vector<Pair> Fleet::Pairs() const {
  std::vector<Pair> pairs;
  for (int decode = 0; decode < std::ssize(workers_); ++decode) {
    for (const auto& [prefill, link] : workers_[decode].links) {
      pairs.push_back({.prefill = prefill, .decode = decode});
    }
  }
  return pairs;
}

void Fleet::AddWarnings(v1::GetStatusResponse& response) const {
  using Field = const std::string& (v1::ModelInfo::*)() const;
  const auto compare = [&](Field field, std::string_view name,
                           std::string_view consequence) {
    const v1::WorkerStatus* first = nullptr;
    for (const Worker& worker : workers_) {
      if (!worker.status.has_model()) continue;
      if (first == nullptr) first = &worker.status;
      const std::string& expected = (first->model().*field)();
      const std::string& actual = (worker.status.model().*field)();
      if (actual == expected) continue;
      response.add_warnings(fmt::format(
          "workers differ in {}, so {}: {} has {}, and {} has {}", name,
          consequence, first->id(), expected, worker.status.id(), actual));
      return;
    }
  };
  compare(&v1::ModelInfo::numerics, "numerics",
          "their results agree only within rounding");
  compare(&v1::ModelInfo::weights_fingerprint, "weights",
          "an answer depends on which one serves it");
}

}  // namespace baton::router
