"""`baton scale` and `baton drain` on LeaderWorkerSets. The tests stand in for the controller."""

import json

import pytest

from harness.leader_worker_set import API_GROUP, define_type, pods_of
from scale.site import Site
from scale.support import refusal, report, started


class Groups(Site):
    def __init__(self, kube, folder):
        define_type(kube)
        super().__init__(kube, folder, "multi-host")
        self.path = (
            f"/apis/{API_GROUP}/v1/namespaces/{self.namespace}/leaderworkersets/baton-decode"
        )

    def count(self):
        return self.kube.call("GET", self.path)["spec"]["replicas"]

    def add_group(self, index):
        pods = pods_of(self.kube.call("GET", self.path), index)
        for pod in pods:
            self.kube.call("POST", self.pods_path, pod)
        return [pod["metadata"]["name"] for pod in pods]

    def start(self, count):
        self.kube.call("PATCH", self.path, {"spec": {"replicas": count}})
        for index in range(count):
            for name in self.add_group(index):
                self.run(name)

    def terminating(self):
        return {name for name, pod in self.pods("decode").items() if "deletionTimestamp" in pod}


@pytest.fixture
def groups(kube, tmp_path):
    with Groups(kube, tmp_path) as installed:
        yield installed


def test_growing_waits_for_a_whole_group(groups):
    groups.start(1)
    with started("scale", "decode", 2, *groups.flags) as run:
        run.wait_for("Waiting for 1 more to be created")
        assert groups.count() == 2
        leader, other = groups.add_group(1)
        unschedulable = {"type": "PodScheduled", "status": "False", "message": "no GPU"}
        groups.set_pod_status(other, conditions=[unschedulable])
        run.wait_for("(baton-decode-1-1: no GPU)")
        groups.run(leader)
        assert run.finish() == "Scaled decode to 2; started baton-decode-1\n"


def test_the_last_groups_go_and_only_the_last_can_be_drained_away(groups):
    groups.start(11)
    chosen = report("scale", "decode", 9, "--dry-run", *groups.flags)["chosen"]
    assert [one["id"] for one in chosen] == ["baton-decode-9", "baton-decode-10"]
    assert "removes its last group first" in refusal(6, "drain", "baton-decode-9", *groups.flags)
    assert "nothing named" in refusal(5, "drain", "baton-decode-10-1", *groups.flags)
    assert groups.count() == 11

    with started("drain", "baton-decode-10", *groups.flags) as run:
        run.wait_for("1 to be removed")
        assert groups.count() == 10
        groups.remove("baton-decode-10")
        assert run.finish() == "Scaled decode to 10; drained baton-decode-10\n"
    assert groups.marked("decode") == groups.terminating() == set()


def test_a_group_is_replaced_under_its_own_name(groups):
    groups.start(1)
    replace = ("drain", "baton-decode-0", "--replace", *groups.flags)
    assert "no decode worker ready" in refusal(6, *replace)
    report(*replace, "--force", "--dry-run")
    assert groups.terminating() == set()

    with started(*replace, "--force", "--json") as run:
        run.wait_for("baton-decode-0 to drain")
        assert groups.terminating() == {"baton-decode-0"}
        for name in groups.pods("decode"):
            groups.remove(name)
        groups.start(1)
        outcome = json.loads(run.finish())
    assert outcome["removed"] == outcome["added"] == ["baton-decode-0"]
    assert outcome["done"] and groups.count() == 1


def test_a_rollouts_extra_group_is_left_alone(groups):
    groups.start(2)
    for name in groups.add_group(2):
        groups.run(name)
    report("scale", "decode", 2, "--no-wait", *groups.flags)
    assert "still on its way" in refusal(6, "drain", "baton-decode-2", "--replace", *groups.flags)
    assert groups.terminating() == set()
