// Where a live request is, from what its router and its workers each know of
// it. Pure: no clock, no lock, no RPC.
#ifndef BATON_ROUTER_REQUEST_PHASE_H_
#define BATON_ROUTER_REQUEST_PHASE_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>

namespace baton::router {

struct Phase {
  std::string name;
  std::string waits_for;  // Empty if it is running.

  bool operator==(const Phase&) const = default;
};

// One choice, as its router sees it.
struct ChoiceProgress {
  enum class Stage : uint8_t {
    kNotPlaced,
    kPlaced,      // The decode worker has yet to accept it.
    kAccepted,    // It has had no token from that worker.
    kGenerating,  // It has.
    kHomeless,    // It has lost its worker, or found none.
    kFinished,
  };

  Stage stage = Stage::kNotPlaced;
  std::string decode_id;
  std::string prefill_id;  // Empty if the decode worker computes the prompt.
  bool paused = false;     // Its client has too much to read.
};

// What the workers said, by worker and then by their id for a request. A worker
// that did not answer is absent.
using WorkerPhases = std::map<std::string, std::map<std::string, Phase>>;

// The id under which workers know one of a request's choices.
std::string ChoiceId(const std::string& request_id, int choice);

// That of the first choice which waits, or else of the first which runs.
Phase PhaseOf(const std::string& request_id,
              std::span<const ChoiceProgress> choices,
              const WorkerPhases& workers);

}  // namespace baton::router

#endif  // BATON_ROUTER_REQUEST_PHASE_H_
