#include "tests/simulation/client.h"

#include <algorithm>

#include "common/status.h"
#include "worker/convert.h"

namespace baton::simulation {

void Clients::Send(const v1::TokenRequest& request,
                   std::optional<Duration> patience) {
  const int64_t id = sent_++;
  context_.Trace(fmt::format("request {} has {} tokens and asks for {}", id,
                             request.prompt_size(), request.max_tokens()));
  waiting_[id] = {context_.clock.now(), RightOutput(FromProto(request))};
  const int64_t number = cluster_.router().Generate(
      request,
      {.on_token = [this, id](int32_t token) { OnToken(id, token); },
       .on_end =
           [this, id](const absl::Status& status, std::span<const int> tried) {
             OnEnd(id, status, tried);
           }});
  if (!patience) return;
  context_.clock.After(*patience, [this, id, number] {
    if (waiting_.erase(id) == 0) return;
    context_.Trace(fmt::format("request {} is cancelled", id));
    ++context_.tally["request cancelled"];
    cluster_.router().Cancel(number);
  });
}

void Clients::OnToken(int64_t id, int32_t token) {
  Client& client = waiting_.at(id);
  const size_t index = client.received++;
  context_.Require(
      index < client.right_output.size() && token == client.right_output[index],
      "token {} of request {} is wrong", index, id);
}

void Clients::OnEnd(int64_t id, const absl::Status& status,
                    std::span<const int> tried) {
  const Client& client = waiting_.at(id);
  context_.Trace(fmt::format("request {} ends: {}", id, status.ToString()));
  if (status.ok()) {
    context_.Require(client.received == client.right_output.size(),
                     "request {} was cut short", id);
  } else {
    context_.Require(MayFail(client, tried),
                     "request {} failed on a sound decode worker: {}", id,
                     MessageOf(status));
  }
  ++context_.tally[status.ok() ? "request answered" : "request failed"];
  waiting_.erase(id);
}

bool Clients::MayFail(const Client& client, std::span<const int> tried) const {
  const auto troubled = [&](int node) {
    return cluster_.WasTroubled(node, client.sent_at);
  };
  if (!tried.empty()) return std::ranges::all_of(tried, troubled);
  const Deployment& deployment = context_.deployment;
  for (int node = deployment.prefill_workers; node < deployment.workers();
       ++node) {
    if (!troubled(node)) return false;
  }
  return true;
}

}  // namespace baton::simulation
