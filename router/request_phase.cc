#include "router/request_phase.h"

#include <fmt/core.h>

#include <optional>
#include <utility>

namespace baton::router {
namespace {

using Stage = ChoiceProgress::Stage;

// What one worker said of one choice.
struct Sighting {
  bool answered = false;
  std::optional<Phase> phase;  // Its wait names the worker.
};

Sighting Look(const WorkerPhases& workers, const std::string& worker_id,
              const std::string& id) {
  const auto worker = workers.find(worker_id);
  if (worker == workers.end()) return {};
  const auto found = worker->second.find(id);
  if (found == worker->second.end()) return {.answered = true};
  Phase phase = found->second;
  if (!phase.waits_for.empty())
    phase.waits_for = fmt::format("{}: {}", worker_id, phase.waits_for);
  return {.answered = true, .phase = std::move(phase)};
}

std::string Silent(const std::string& worker_id) {
  return worker_id + ", which does not answer";
}

// The decode worker has reserved its pages, so the rest is up to prefill.
Phase WhileImporting(const std::string& id, const ChoiceProgress& choice,
                     const WorkerPhases& workers) {
  if (choice.prefill_id.empty()) return {"prefill"};
  const Sighting prefill = Look(workers, choice.prefill_id, id);
  if (!prefill.answered) return {"prefill", Silent(choice.prefill_id)};
  if (prefill.phase && prefill.phase->name != "exporting")
    return *prefill.phase;
  return {"transfer", fmt::format("its pages, from {} to {}", choice.prefill_id,
                                  choice.decode_id)};
}

Phase PhaseOfChoice(const std::string& id, const ChoiceProgress& choice,
                    const WorkerPhases& workers) {
  if (choice.stage == Stage::kHomeless)
    return {"failover", "a decode worker that can take it over"};
  if (choice.paused) return {"decode", "its client to read"};
  const Sighting decode = Look(workers, choice.decode_id, id);
  if (decode.phase) {
    return decode.phase->name == "importing"
               ? WhileImporting(id, choice, workers)
               : *decode.phase;
  }
  // The worker was asked just before it got the request or after it was done,
  // or is silent.
  Phase phase{choice.stage == Stage::kGenerating ? "decode" : "queued"};
  if (!decode.answered) {
    phase.waits_for = Silent(choice.decode_id);
  } else if (choice.stage == Stage::kPlaced) {
    phase.waits_for = choice.decode_id + " to accept it";
  }
  return phase;
}

}  // namespace

std::string ChoiceId(const std::string& request_id, int choice) {
  return choice == 0 ? request_id : fmt::format("{}-{}", request_id, choice);
}

Phase PhaseOf(const std::string& request_id,
              std::span<const ChoiceProgress> choices,
              const WorkerPhases& workers) {
  if (choices.empty() || choices[0].stage == Stage::kNotPlaced)
    return {"preparing", "the router to check and tokenize it"};
  std::optional<Phase> running;
  for (int index = 0; index < std::ssize(choices); ++index) {
    const ChoiceProgress& choice = choices[index];
    if (choice.stage == Stage::kNotPlaced || choice.stage == Stage::kFinished)
      continue;
    Phase phase = PhaseOfChoice(ChoiceId(request_id, index), choice, workers);
    if (!phase.waits_for.empty()) return phase;
    if (!running) running = std::move(phase);
  }
  return running.value_or(Phase{"decode"});
}

}  // namespace baton::router
