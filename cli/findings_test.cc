#include "cli/findings.h"

#include <gmock/gmock.h>

namespace baton::cli {
namespace {

using Link = v1::GetStatusResponse::Link;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class FindingsTest : public testing::Test {
 protected:
  v1::DiagnoseResponse::Worker& AddWorker(const std::string& id,
                                          const std::string& device) {
    v1::DiagnoseResponse::Worker& worker = *diagnosis_.add_workers();
    v1::WorkerStatus& status = *worker.mutable_summary()->mutable_status();
    status.set_id(id);
    status.set_device(device);
    status.set_state(v1::WORKER_STATE_READY);
    return worker;
  }

  v1::DiagnoseResponse::Link& AddLink(const std::string& decode,
                                      const std::string& kind,
                                      bool staged = false) {
    v1::DiagnoseResponse::Link& entry = *diagnosis_.add_links();
    Link& link = *entry.mutable_summary();
    link.set_prefill_id("p");
    link.set_decode_id(decode);
    link.set_state(Link::STATE_READY);
    link.mutable_path()->set_kind(kind);
    link.mutable_path()->set_staged(staged);
    return entry;
  }

  v1::DiagnoseResponse diagnosis_;
};

TEST_F(FindingsTest, WarnsOfTcpOnlyBetweenGpus) {
  for (const char* id : {"p", "near", "far", "farther"}) {
    AddWorker(id, "cuda:0 (H100)").set_gpus(1);
  }
  AddWorker("host", "cpu (AVX2)");
  AddLink("near", "cuda_ipc");
  AddLink("host", "tcp");
  EXPECT_THAT(Warnings(diagnosis_), IsEmpty());
  AddLink("far", "tcp");
  AddLink("farther", "tcp");
  EXPECT_THAT(Warnings(diagnosis_),
              ElementsAre(AllOf(HasSubstr("TCP between GPUs"),
                                HasSubstr("(p -> far, p -> farther)"),
                                HasSubstr("BATON_UCX_ROOT"))));
  EXPECT_THAT(Problems(diagnosis_), IsEmpty());
}

TEST_F(FindingsTest, WarnsOfStagingAndIdleGpusAfterTheRoutersWarnings) {
  diagnosis_.add_warnings("workers differ");
  AddWorker("p", "cpu").set_gpus(2);
  AddWorker("d", "cpu").set_nvidia_driver("580.1");
  AddLink("d", "rdma", /*staged=*/true);
  EXPECT_THAT(
      Warnings(diagnosis_),
      ElementsAre("workers differ",
                  AllOf(HasSubstr("staged"), HasSubstr("(p -> d)")),
                  AllOf(HasSubstr("(p)"), HasSubstr("--device cuda")),
                  AllOf(HasSubstr("(d)"), HasSubstr("CUDA_VISIBLE_DEVICES"))));
}

TEST_F(FindingsTest, NamesAllThatIsNotUsable) {
  AddWorker("p", "cpu");
  AddWorker("a", "cpu").mutable_summary()->set_problem("wrong role");
  AddWorker("b", "cpu").set_problem("no answer");
  AddWorker("c", "cpu")
      .mutable_summary()
      ->mutable_status()
      ->set_state(v1::WORKER_STATE_DRAINING);
  AddLink("a", "").mutable_summary()->set_state(Link::STATE_BROKEN);
  AddLink("b", "tcp").set_problem("too slow");
  EXPECT_THAT(
      Problems(diagnosis_),
      ElementsAre("a: wrong role", "b: no answer", "c: it is draining",
                  "link p -> a: it is broken", "link p -> b: too slow"));
}

}  // namespace
}  // namespace baton::cli
