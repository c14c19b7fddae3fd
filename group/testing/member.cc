// group_member SIZE HOSTS HOST_INDEX PORT: a rank that tells the others its
// process id, and then waits for the group's end.
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "group/group.h"

int main(int argc, char** argv) {
  using baton::group::Group;
  if (argc != 5) return 2;
  const auto group =
      Group::Join({.size = std::stoi(argv[1]),
                   .hosts = std::stoi(argv[2]),
                   .host_index = std::stoi(argv[3]),
                   .leader_host = "127.0.0.1",
                   .port = std::stoi(argv[4]),
                   .command = baton::group::OwnCommandLine().value(),
                   .silence = std::chrono::minutes(2)});
  constexpr std::chrono::minutes kPatience(2);
  if (!group.ok() ||
      !(*group)->Gather(std::to_string(getpid()), kPatience).ok())
    return 1;
  // Those that have a parent here prove that it takes them along.
  if ((*group)->rank() > 0 && std::getenv("MEMBER_IGNORES_THE_END")) {
    sleep(std::chrono::seconds(kPatience).count());
  }
  return absl::IsCancelled((*group)->status(kPatience)) ? 0 : 1;
}
