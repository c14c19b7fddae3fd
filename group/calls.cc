#include "group/calls.h"

#include <future>
#include <list>
#include <utility>

#include "common/status.h"
#include "group/wire.h"

namespace baton::group {
namespace {

constexpr std::chrono::milliseconds kStopInterval(50);

absl::StatusOr<std::string> ReadAnswer(const std::string& message) {
  std::string status;
  std::string answer;
  if (!Decode(message, status, answer)) return Internal("a malformed answer");
  BATON_RETURN_IF_ERROR(DecodeStatus(status));
  return answer;
}

}  // namespace

Calls::Calls(Group& group, Handler handler)
    : group_(group), handler_(std::move(handler)) {
  if (group.leads()) return;
  server_ = std::jthread([this](const std::stop_token& stop) { Serve(stop); });
}

absl::StatusOr<Calls::ByRank> Calls::Call(const ByRank& requests,
                                          std::chrono::milliseconds timeout) {
  const auto lane = static_cast<Lane>(next_lane_++);
  for (const auto& [rank, request] : requests) {
    if (rank == 0) continue;
    BATON_RETURN_IF_ERROR(
        group_.Send(rank, Lane::kCalls, Encode(lane, request)));
  }
  absl::Status status;
  ByRank answers;
  for (const auto& [rank, request] : requests) {
    absl::StatusOr<std::string> answer =
        rank == 0 ? handler_(request) : group_.Expect(rank, lane, timeout);
    if (rank > 0 && answer.ok()) {
      answer = ReadAnswer(*answer);
      status.Update(Annotate(answer.status(), fmt::format("rank {}", rank)));
    }
    status.Update(answer.status());
    if (answer.ok()) answers[rank] = *std::move(answer);
  }
  BATON_RETURN_IF_ERROR(status);
  return answers;
}

void Calls::Serve(const std::stop_token& stop) {
  std::list<std::future<void>> running;
  while (!stop.stop_requested()) {
    auto received = group_.Receive(0, Lane::kCalls, kStopInterval);
    if (!received.ok()) return;
    running.remove_if([](const std::future<void>& call) {
      return call.wait_for(std::chrono::seconds(0)) ==
             std::future_status::ready;
    });
    if (std::optional<std::string>& message = *received) {
      running.push_back(std::async(std::launch::async, &Calls::Answer, this,
                                   *std::move(message)));
    }
  }
}

void Calls::Answer(const std::string& message) {
  Lane lane = Lane::kFirstAnswer;
  std::string request;
  if (!Decode(message, lane, request)) {
    return group_.Fail(Internal("a malformed call"));
  }
  const absl::StatusOr<std::string> answer = handler_(request);
  // If it fails, the group has ended.
  group_
      .Send(0, lane, Encode(EncodeStatus(answer.status()), answer.value_or("")))
      .IgnoreError();
}

}  // namespace baton::group
