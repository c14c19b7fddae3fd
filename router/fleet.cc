#include "router/fleet.h"

#include <algorithm>
#include <set>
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
// A request that is being placed again still names its last worker by index.
constexpr absl::Duration kVacancy = absl::Seconds(5);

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
    : tokenizer_fingerprint_(std::move(tokenizer_fingerprint)),
      placer_(std::vector<bool>()) {
  for (const WorkerAddress& entry : workers)
    workers_[Add(entry, absl::InfinitePast())].given = true;
}

int Fleet::Add(const WorkerAddress& entry, absl::Time now) {
  const auto vacant = std::ranges::find_if(workers_, [&](const Worker& old) {
    return old.departed_at && now - *old.departed_at >= kVacancy;
  });
  const auto index = static_cast<int>(vacant - workers_.begin());
  if (vacant == workers_.end()) workers_.emplace_back();
  workers_[index] = {
      .entry = entry,
      .status = Placeholder("", entry.role, v1::WORKER_STATE_STARTING),
      .problem = "not reached yet"};
  placer_.Reset(index, entry.role == v1::WORKER_ROLE_PREFILL);
  return index;
}

void Fleet::NoteLookup(const Listing& listing) {
  std::string problem;
  if (!listing.addresses.ok()) {
    problem = fmt::format("the list of {} workers may be stale: {}",
                          listing.prefill ? "prefill" : "decode",
                          MessageOf(listing.addresses.status()));
  }
  std::string& known = lookup_problems_[listing.prefill];
  if (!problem.empty() && problem != known) LogWarning("{}", problem);
  known = std::move(problem);
}

std::vector<int> Fleet::OnListing(const Listing& listing, absl::Time now) {
  NoteLookup(listing);
  if (!listing.addresses.ok()) return {};
  const v1::WorkerRole role =
      listing.prefill ? v1::WORKER_ROLE_PREFILL : v1::WORKER_ROLE_DECODE;
  std::set<std::string_view> unknown(listing.addresses->begin(),
                                     listing.addresses->end());
  for (int index = 0; index < std::ssize(workers_); ++index) {
    Worker& worker = workers_[index];
    if (worker.departed_at || worker.entry.role != role) continue;
    const bool listed = listing.addresses->empty()
                            ? worker.listed && worker.connected
                            : unknown.erase(worker.entry.address) > 0;
    if (std::exchange(worker.listed, listed) == listed) continue;
    worker.alias = IsAlias(index);
    if (worker.connected) Judge(index, /*restarted=*/false);
  }
  std::vector<int> added;
  for (const std::string& address : *listing.addresses) {
    if (unknown.erase(address) > 0) added.push_back(Add({address, role}, now));
  }
  return added;
}

std::vector<int> Fleet::TakeDeparted(absl::Time now) {
  std::vector<int> departed;
  for (int index = 0; index < std::ssize(workers_); ++index) {
    Worker& worker = workers_[index];
    if (worker.listed || worker.departed_at || !placer_.idle(index)) continue;
    LogInfo("the {} worker at {} has left", RoleName(worker.entry.role),
            worker.entry.address);
    worker = {.listed = false,
              .departed_at = now,
              .drained_incarnation = worker.drained_incarnation};
    placer_.Reset(index, /*is_prefill=*/false);
    departed.push_back(index);
  }
  return departed;
}

// A name may give a worker's IPv4 and its IPv6 address.
bool Fleet::IsAlias(int index) const {
  const Worker& worker = workers_[index];
  return !worker.given && worker.connected &&
         std::ranges::any_of(workers_, [&](const Worker& other) {
           return &other != &worker && other.listed && !other.alias &&
                  other.entry.role == worker.entry.role &&
                  other.status.incarnation() == worker.status.incarnation() &&
                  other.status.id() == worker.status.id();
         });
}

std::string Fleet::Objection(const Worker& worker) const {
  const v1::WorkerStatus& status = worker.status;
  if (status.role() != worker.entry.role) {
    return fmt::format("its role is {}, but it is listed under --{}",
                       RoleName(status.role()), RoleName(worker.entry.role));
  }
  const std::string& theirs = status.model().tokenizer_fingerprint();
  if (status.has_model() && theirs != tokenizer_fingerprint_) {
    return fmt::format(
        "its tokenizer_fingerprint is {}, but the router's is {}: give both "
        "the same tokenizer.json",
        OrNone(theirs), OrNone(tokenizer_fingerprint_));
  }
  if (worker.alias) return "it is in use at another address";
  return worker.listed ? "" : "it is no longer listed";
}

void Fleet::OnStatus(int index, const v1::WorkerStatus& status,
                     absl::Time now) {
  Worker& worker = workers_[index];
  const bool restarted = status.incarnation() != worker.status.incarnation();
  worker.status = status;
  worker.connected = worker.tried = true;
  if (restarted || worker.alias) worker.alias = IsAlias(index);
  if (status.state() == v1::WORKER_STATE_DRAINING)
    worker.drained_incarnation = status.incarnation();
  placer_.OnStatus(index, status);
  Judge(index, restarted);
  NoteBrokenLinks(index, now);
  NoteIfWarm();
}

void Fleet::Judge(int index, bool restarted) {
  Worker& worker = workers_[index];
  const v1::WorkerStatus& status = worker.status;
  std::string problem = Objection(worker);
  if (!problem.empty() && problem != worker.problem) {
    const bool expected = worker.alias || !worker.listed;
    (expected ? LogInfo : LogWarning)("not using {} at {}: {}", status.id(),
                                      worker.entry.address, problem);
  }
  worker.problem = std::move(problem);
  const bool usable =
      status.state() == v1::WORKER_STATE_READY && worker.problem.empty();
  if (restarted || usable != placer_.worker(index).usable) {
    if (usable) {
      LogInfo("{} at {} is ready", status.id(), worker.entry.address);
    }
    SetUsable(index, usable);
  }
}

void Fleet::OnLost(int index, const std::string& cause) {
  Worker& worker = workers_[index];
  worker.tried = true;
  if (!worker.connected) {
    // Its successor may be out of reach for another reason.
    constexpr char kNow[] = "; now: ";
    worker.problem = worker.status.state() == v1::WORKER_STATE_STARTING
                         ? "not reached yet: " + cause
                         : worker.problem.substr(0, worker.problem.find(kNow)) +
                               kNow + cause;
    return;
  }
  const bool expected = worker.status.state() == v1::WORKER_STATE_DRAINING;
  (expected ? LogInfo : LogWarning)("{} at {} is down: {}", worker.status.id(),
                                    worker.entry.address, cause);
  worker.status = Placeholder(worker.status.id(), worker.status.role(),
                              v1::WORKER_STATE_DOWN);
  worker.connected = worker.alias = false;
  worker.problem = "lost: " + cause;
  SetUsable(index, false);
}

// Forgets the worker's links, and plans new ones if it is usable.
void Fleet::SetUsable(int index, bool usable) {
  const bool is_prefill = placer_.worker(index).is_prefill;
  if (!is_prefill && usable != placer_.worker(index).usable)
    usable_decodes_ += usable ? 1 : -1;
  placer_.SetUsable(index, usable);
  for (int other = 0; other < std::ssize(workers_); ++other) {
    if (placer_.worker(other).is_prefill == is_prefill) continue;
    const int decode = is_prefill ? other : index;
    const int prefill = is_prefill ? index : other;
    std::map<int, Link>& links = workers_[decode].links;
    if (links.contains(prefill)) CountLink(decode, prefill, -1);
    links.erase(prefill);
    if (usable && placer_.worker(other).usable) {
      links.try_emplace(prefill);
      CountLink(decode, prefill, 1);
    }
  }
}

void Fleet::CountLink(int decode, int prefill, int sign) {
  const Link& link = workers_[decode].links.at(prefill);
  if (!link.settled()) unsettled_links_ += sign;
  if (link.state == LinkStatus::STATE_CONNECTING)
    placer_.CountLinking(decode, sign);
  if (link.state == LinkStatus::STATE_READY)
    placer_.SetLink(decode, prefill, sign > 0 ? &link.path : nullptr);
}

void Fleet::SetLinkState(int decode, int prefill, LinkStatus::State state) {
  CountLink(decode, prefill, -1);
  workers_[decode].links.at(prefill).state = state;
  CountLink(decode, prefill, 1);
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
  SetLinkState(decode, prefill, LinkStatus::STATE_BROKEN);
  link.problem = problem;
  link.back_off = std::clamp(2 * link.back_off, kFirstBackOff, kLongestBackOff);
  link.retry_at = now + link.back_off;
}

std::vector<LinkAttempt> Fleet::TakeDueLinks(absl::Time now) {
  std::vector<LinkAttempt> attempts;
  if (unsettled_links_ == 0) return attempts;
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
    link.problem.clear();
    link.path = *result;
    link.ready_at = now;
    SetLinkState(attempt.decode, attempt.prefill, LinkStatus::STATE_READY);
    LogInfo("linked {}", pair);
  } else if (absl::IsFailedPrecondition(result.status())) {
    SetLinkState(attempt.decode, attempt.prefill, LinkStatus::STATE_REFUSED);
    link.problem = MessageOf(result.status());
    LogWarning("refused to link {}: {}", pair, link.problem);
  } else {
    Break(attempt.decode, attempt.prefill, MessageOf(result.status()), now);
  }
  NoteIfWarm();
}

void Fleet::NoteIfWarm() {
  if (warm_ || usable_decodes_ == 0) return;
  bool all_given = true;
  for (int index = 0; index < std::ssize(workers_); ++index) {
    const Worker& worker = workers_[index];
    if (!worker.listed) continue;
    const bool warm = worker.given
                          ? worker.status.state() == v1::WORKER_STATE_READY
                          : worker.tried;
    if (!warm || placer_.worker(index).linking > 0) return;
    all_given = all_given && worker.given;
  }
  warm_ = !all_given || unsettled_links_ == 0;
}

bool Fleet::healthy() const { return warm_ && usable_decodes_ > 0; }

bool Fleet::Lacks(const Feature& feature) const {
  for (int index = 0; index < std::ssize(workers_); ++index) {
    const Candidate& worker = placer_.worker(index);
    if (worker.usable && !worker.is_prefill && Supports(worker, feature)) {
      return false;
    }
  }
  return usable_decodes_ > 0;
}

int Fleet::max_context() const {
  int largest = 0;
  for (int index = 0; index < std::ssize(workers_); ++index) {
    const Candidate& worker = placer_.worker(index);
    if (worker.usable && !worker.is_prefill) {
      largest = std::max(largest, worker.max_context);
    }
  }
  return largest;
}

v1::GetStatusResponse Fleet::Describe() const {
  v1::GetStatusResponse response;
  for (const int index : Shown()) {
    const Worker& worker = workers_[index];
    v1::GetStatusResponse::Worker& entry = *response.add_workers();
    entry.set_address(worker.entry.address);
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

std::vector<int> Fleet::Shown() const {
  std::vector<int> shown;
  for (int index = 0; index < std::ssize(workers_); ++index) {
    const Worker& worker = workers_[index];
    if (!worker.departed_at && !worker.alias) shown.push_back(index);
  }
  return shown;
}

std::vector<Pair> Fleet::Pairs() const {
  const std::vector<int> shown = Shown();
  const auto place = [&shown](int index) {
    return static_cast<int>(std::ranges::lower_bound(shown, index) -
                            shown.begin());
  };
  std::vector<Pair> pairs;
  for (const int decode : shown) {
    for (const auto& [prefill, link] : workers_[decode].links) {
      pairs.push_back({.prefill = place(prefill), .decode = place(decode)});
    }
  }
  return pairs;
}

void Fleet::AddWarnings(v1::GetStatusResponse& response) const {
  for (const auto& [prefill, problem] : lookup_problems_) {
    if (!problem.empty()) response.add_warnings(problem);
  }
  using Field = const std::string& (v1::ModelInfo::*)() const;
  const auto compare = [&](Field field, std::string_view name,
                           std::string_view consequence,
                           bool optional = false) {
    const v1::WorkerStatus* first = nullptr;
    for (const Worker& worker : workers_) {
      if (!worker.status.has_model()) continue;
      if (optional && (worker.status.model().*field)().empty()) continue;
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
  compare(&v1::ModelInfo::config_fingerprint, "config",
          "an answer depends on which one serves it", /*optional=*/true);
}

}  // namespace baton::router
