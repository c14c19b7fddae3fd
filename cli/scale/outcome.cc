#include "cli/scale/outcome.h"

#include <utility>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "cli/kube/objects.h"
#include "cli/scale/wait.h"
#include "cli/terminal.h"
#include "common/status.h"

namespace baton::cli::scale {
namespace {

using kube::JsonString;

std::string JsonList(std::vector<std::string> texts) {
  for (std::string& text : texts) text = JsonString(text);
  return "[" + absl::StrJoin(texts, ",") + "]";
}

// Those of `group` that `other` lacks.
std::vector<std::string> OnlyIn(const Group& group, const Group& other) {
  std::vector<std::string> ids;
  for (const Member& member : group.members) {
    if (other.Find(member.id) == nullptr) ids.push_back(member.id);
  }
  return ids;
}

std::string Plan(const Change& change, const std::string& target) {
  std::vector<std::string> leaving;
  for (const Member& member : change.remove) {
    leaving.push_back(
        member.state != Member::State::kReady ? member.id + " (not ready)"
        : member.load
            ? fmt::format("{} ({} live)", member.id, member.load->requests)
            : member.id);
  }
  return fmt::format("{} from {} to {} in {}{}{}", NameOf(change.role),
                     change.from, change.to, target,
                     leaving.empty()            ? ""
                     : change.from == change.to ? ", replacing "
                                                : ", draining ",
                     absl::StrJoin(leaving, ", "));
}

}  // namespace

absl::Time RunOptions::Deadline() const {
  return absl::Now() + absl::Seconds(timeout_seconds);
}

Outcome::Outcome(const RunOptions& options, std::string target, Group before,
                 Change change)
    : options_(options),
      target_(std::move(target)),
      before_(std::move(before)),
      change_(std::move(change)) {
  if (before_.autoscaled) {
    change_.notes.emplace_back(
        "the autoscaler is running, and may set another count");
  }
  if (should_wait()) Say("Scaling " + Plan(change_, target_));
  for (const std::string& note : change_.notes) Say("Note: " + note);
}

bool Outcome::should_wait() const {
  return !options_.no_wait && !options_.change.dry_run;
}

void Outcome::Settle(const Group& after) {
  done_ = true;
  added_ = OnlyIn(after, before_);
  removed_ = OnlyIn(before_, after);
}

void Outcome::AddRestarted(const std::string& id) {
  added_.push_back(id);
  removed_.push_back(id);
}

absl::Status Outcome::Report(const absl::Status& result) const {
  absl::Status status = result;
  if (absl::IsDeadlineExceeded(result)) {
    status = DeadlineExceeded(
        "{}; the change stands, and `baton status` shows how far it has got",
        MessageOf(result));
  }
  if (options_.json) {
    status.Update(Print(Json() + "\n"));
  } else if (result.ok()) {
    status = Print(OneLine(Text()) + "\n");
  }
  return status;
}

std::string Outcome::Text() const {
  if (options_.change.dry_run) return "Would scale " + Plan(change_, target_);
  if (!done_) return "Began to scale " + Plan(change_, target_);
  std::string text =
      fmt::format("Scaled {} to {}", NameOf(change_.role), change_.to);
  if (!added_.empty()) text += "; started " + absl::StrJoin(added_, ", ");
  if (!removed_.empty()) text += "; drained " + absl::StrJoin(removed_, ", ");
  return text;
}

std::string Outcome::Json() const {
  std::vector<std::string> chosen;
  for (const Member& member : change_.remove) {
    chosen.push_back(fmt::format(
        R"({{"id":{},"ready":{},"requests":{}}})", JsonString(member.id),
        member.state == Member::State::kReady,
        member.load ? std::to_string(member.load->requests) : "null"));
  }
  return fmt::format(
      R"({{"target":{},"kubernetes":{},"role":"{}","from":{},"to":{},)"
      R"("dry_run":{},"done":{},"chosen":[{}],"added":{},"removed":{},)"
      R"("notes":{}}})",
      JsonString(target_), options_.where.NamesCluster(), NameOf(change_.role),
      change_.from, change_.to, options_.change.dry_run, done_,
      absl::StrJoin(chosen, ","), JsonList(added_), JsonList(removed_),
      JsonList(change_.notes));
}

std::string ShortList(std::vector<std::string> items) {
  constexpr size_t kShown = 6;
  if (items.size() > kShown + 1) {
    items[kShown] = fmt::format("and {} more", items.size() - kShown);
    items.resize(kShown + 1);
  }
  return absl::StrJoin(items, ", ");
}

}  // namespace baton::cli::scale
