#include "group/handshake.h"

#include <algorithm>

#include "common/secret.h"
#include "common/status.h"
#include "group/wire.h"

namespace baton::group {
namespace {

// The handshake's messages are the same in every release, so that the builds
// can be compared. "batonrnk".
constexpr uint64_t kHandshakeLane = 0x6b6e726e6f746162;
constexpr uint64_t kMostBytes = 1 << 20;

template <typename... T>
absl::Status Hear(const Socket& socket, T&... values) {
  BATON_ASSIGN_OR_RETURN(const Message message, socket.Read(kMostBytes));
  if (message.lane == kHandshakeLane && Decode(message.bytes, values...)) {
    return absl::OkStatus();
  }
  return Unavailable("it does not speak the ranks' protocol");
}

template <typename... T>
absl::Status Say(const Socket& socket, const T&... values) {
  return socket.Write(kHandshakeLane, Encode(values...));
}

std::string Proof(const std::string& secret, std::string_view side,
                  const std::string& challenge) {
  return DeriveFromSecret(secret, fmt::format("group {} {}", side, challenge));
}

absl::Status WrongSecret() {
  return Unauthenticated("the ranks differ in {}", kWorkerSecretVariable);
}

std::string ValueOf(const Settings& settings, const std::string& name) {
  const auto found =
      std::ranges::find(settings, name, &Settings::value_type::first);
  return found == settings.end() ? "none" : found->second;
}

}  // namespace

absl::Status Apply(const Socket& socket, const Applicant& self,
                   const std::string& secret) {
  std::string theirs;
  BATON_RETURN_IF_ERROR(Hear(socket, theirs));
  const std::string ours = RandomSecret();
  BATON_RETURN_IF_ERROR(Say(socket, Proof(secret, "member", theirs), ours,
                            self.rank, self.settings));
  std::string proof;
  BATON_RETURN_IF_ERROR(Hear(socket, proof));
  if (Fingerprint(proof) != Fingerprint(Proof(secret, "leader", ours))) {
    return WrongSecret();
  }
  std::string verdict;
  BATON_RETURN_IF_ERROR(Hear(socket, verdict));
  return DecodeStatus(verdict);
}

absl::StatusOr<Applicant> Examine(const Socket& socket,
                                  const std::string& secret) {
  const std::string ours = RandomSecret();
  BATON_RETURN_IF_ERROR(Say(socket, ours));
  std::string proof;
  std::string theirs;
  Applicant applicant;
  BATON_RETURN_IF_ERROR(
      Hear(socket, proof, theirs, applicant.rank, applicant.settings));
  // A stranger gets nothing that depends on the secret.
  const bool known =
      Fingerprint(proof) == Fingerprint(Proof(secret, "member", ours));
  BATON_RETURN_IF_ERROR(
      Say(socket, known ? Proof(secret, "leader", theirs) : std::string()));
  if (!known) return WrongSecret();
  return applicant;
}

absl::Status Verdict(const Socket& socket, const absl::Status& verdict) {
  return Say(socket, EncodeStatus(verdict));
}

absl::Status CompareSettings(const Settings& of_leader,
                             const Applicant& applicant) {
  for (const Settings* side : {&of_leader, &applicant.settings}) {
    for (const auto& [name, value] : *side) {
      const std::string ours = ValueOf(of_leader, name);
      const std::string theirs = ValueOf(applicant.settings, name);
      if (ours == theirs) continue;
      return FailedPrecondition(
          "the ranks differ in {}: rank 0 has {}, rank {} has {}", name, ours,
          applicant.rank, theirs);
    }
  }
  return absl::OkStatus();
}

}  // namespace baton::group
