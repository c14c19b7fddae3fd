"""`baton scale` and `baton drain` on a real API server, as the shipped service account."""

import json
import signal
from contextlib import ExitStack

import pytest

from faults.support import abandoned, fresh_prompt
from harness import free_port, wait_until
from harness.fleet import Fleet, Member
from harness.kube import TOOLS
from scale.site import COST
from scale.support import refusal, report, started

NOT_READY = [{"type": "Ready", "status": "False"}]


def test_each_role_is_scaled_and_a_dry_run_changes_nothing(site):
    for count, role in enumerate(("prefill", "decode", "router"), start=2):
        with started("scale", role, count, "--dry-run", *site.flags) as run:
            where = f"namespace {site.namespace} of context test"
            assert run.finish() == f"Would scale {role} from 1 to {count} in {where}\n"
        assert site.replicas(role) == 1
        outcome = report("scale", role, count, "--no-wait", *site.flags)
        assert (outcome["from"], outcome["to"], outcome["done"]) == (1, count, False)
        assert site.replicas(role) == count


def test_growing_shows_what_it_waits_for(site):
    site.populate("decode", 1)
    with started("scale", "decode", 2, *site.flags) as run:
        run.wait_for("Waiting for 1 more to be created")
        failure = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}
        site.set_status("decode", conditions=[failure])
        run.wait_for("(exceeded quota)")
        site.add_pod("decode", "fresh")
        unschedulable = {"type": "PodScheduled", "status": "False", "message": "no GPU\x1b[2J"}
        site.set_pod_status("fresh", conditions=[unschedulable])
        run.wait_for("fresh to get a node (no GPU")
        site.run("fresh")
        assert run.finish() == "Scaled decode to 2; started fresh\n"
        assert "\x1b" not in run.stderr()


def test_a_wait_ends_at_the_timeout_or_when_another_sets_the_count(site):
    with started("scale", "decode", 2, "--timeout", 0, "--json", *site.flags) as run:
        assert json.loads(run.finish(7))["done"] is False
        assert "timed out waiting for 2 more to be created; the change stands" in run.stderr()
    with started("scale", "decode", 3, *site.flags) as run:
        run.wait_for("Waiting for")
        site.set_replicas("decode", 5)
        run.finish(6)
        assert "something else has just set decode to 5" in run.stderr()


def test_the_controller_removes_the_least_loaded(site, relay):
    site.set_replicas("decode", 3)
    with site.kube.controllers():
        wait_until(lambda: len(site.pods("decode")) == 3, "the pods", 120)
    pods = site.pods("decode")
    *idle, newest = sorted(pods, key=lambda name: (pods[name]["creationTimestamp"], name))
    fleet = Fleet(("--transfer-timeout", 600), decodes=0)
    for name in pods:
        site.run(name)
        flags = ("--local-prefill-tokens", 0, "--transfer-timeout", 600, "--threads", 1)
        fleet.members[name] = Member("decode", flags, {})
    relay.divert(fleet)

    with fleet, ExitStack() as held:
        # The request can only go to the newest, which would otherwise be the first to go.
        fleet.wait_linked()
        for name in idle:
            fleet.stop(name, signal.SIGKILL)
        wait_until(lambda: all(fleet.status_of(n)["state"] == "down" for n in idle), "the router")
        held.enter_context(relay.data.stalled("pages"))
        held.enter_context(abandoned(fleet, fresh_prompt(40)))
        assert relay.data.holding.wait(60)
        for name in idle:
            fleet.start(name)
        wait_until(lambda: all(w["state"] == "ready" for w in fleet.workers()), "the others")
        wait_until(lambda: fleet.status_of(newest)["requests"], "the request to be counted")
        scale = ("scale", "decode", 1, *site.flags, "--router", fleet.grpc_address)

        assert {one["id"] for one in report(*scale, "--dry-run")["chosen"]} == set(idle)
        assert site.marked("decode") == set()
        with started(*scale, "--json") as run:
            run.wait_for("2 to be removed")
            assert site.marked("decode") == set(idle)

            def terminating():
                return {n for n, pod in site.pods("decode").items() if "deletionTimestamp" in pod}

            with site.kube.controllers():
                wait_until(lambda: len(terminating()) == 2, "the controller", 120)
            assert terminating() == set(idle)
            run.wait_for("to drain")
            for name in idle:
                site.remove(name)
            outcome = json.loads(run.finish())
        assert (outcome["done"], outcome["removed"], outcome["notes"]) == (True, idle, [])


def test_the_router_must_be_the_clusters_own_and_routers_must_all_be_reached(site, cluster):
    flags = (*site.flags, "--router", cluster.grpc_address, "--no-wait")
    for role, names in (("decode", ("pod-a", "pod-b")), ("router", ("router", "pod-c"))):
        site.set_replicas(role, 2)
        for name in names:
            site.add_pod(role, name)
            site.run(name)
    assert "knows no decode pod" in refusal(6, "scale", "decode", 1, *flags)
    assert site.replicas("decode") == 2
    outcome = report("scale", "router", 1, *flags)
    assert outcome["chosen"] == []
    assert "does not reach every router" in outcome["notes"][0]


def test_routers_that_go_by_other_names_than_their_pods_can_be_scaled(site, cluster):
    site.set_replicas("router", 2)
    for name in ("pod-a", "pod-b"):
        site.add_pod("router", name)
        site.run(name)
    flags = (*site.flags, "--router", cluster.grpc_address, "--no-wait")
    outcome = report("scale", "router", 1, *flags)
    assert (outcome["chosen"], site.replicas("router")) == ([], 1)
    assert "Kubernetes chooses" in outcome["notes"][0]


def test_no_variable_forces_a_change_or_overrules_the_target(site):
    env = {"BATON_FORCE": "true", "BATON_LOCAL": "true"}
    assert "--force" in refusal(6, "scale", "decode", 0, *site.flags, env=env)
    assert site.replicas("decode") == 1
    local = ("--local", "--router", f"127.0.0.1:{free_port()}")
    env = {"BATON_KUBERNETES": "true"}
    assert "no router answers" in refusal(3, "scale", "decode", 2, *local, env=env)


def test_without_a_router_the_choice_is_left_to_kubernetes(site):
    site.populate("decode", 3)
    for name, cost in (("decode-0", "-2147483647"), ("decode-1", "5")):
        patch = {"metadata": {"annotations": {COST: cost}}}
        site.kube.call("PATCH", f"{site.pods_path}/{name}", patch)
    nobody = f"127.0.0.1:{free_port()}"
    assert "no router answers" in refusal(3, "scale", "decode", 2, *site.flags, "--router", nobody)
    assert site.replicas("decode") == 3

    outcome = report("scale", "decode", 2, "--no-wait", *site.flags)
    assert outcome["chosen"] == []
    assert outcome["notes"] == [
        "Kubernetes chooses which pods go: their load is not known without --router"
    ]
    # A cost that an interrupted command left is cleared, but not a person's own.
    assert site.marked("decode") == {"decode-1"}


def test_a_pod_that_is_not_ready_goes_first(site):
    site.populate("decode", 2)
    site.set_pod_status("decode-0", conditions=NOT_READY)
    assert "would remove decode-0" in refusal(6, "drain", "decode-1", *site.flags)
    outcome = report("scale", "decode", 1, "--no-wait", *site.flags)
    assert outcome["chosen"] == [{"id": "decode-0", "ready": False, "requests": None}]
    assert outcome["notes"] == []


def test_drain_lowers_the_count_once_and_waits_for_that_pod(site):
    site.populate("prefill", 3)
    with started("drain", "prefill-1", *site.flags) as run:
        run.wait_for("1 to be removed")
        assert (site.replicas("prefill"), site.marked("prefill")) == (2, {"prefill-1"})
        assert "on its way from 3 to 2" in refusal(6, "drain", "prefill-1", *site.flags)
        site.terminate("prefill-1")
        run.wait_for("prefill-1 to drain")
        assert report("drain", "prefill-1", "--no-wait", *site.flags)["to"] == 2
        assert "draining already" in refusal(6, "drain", "prefill-1", "--replace", *site.flags)
        site.remove("prefill-1")
        assert run.finish() == "Scaled prefill to 2; drained prefill-1\n"
    with started("drain", "prefill-0", *site.flags) as run:
        run.wait_for("1 to be removed")
        site.remove("prefill-2")
        run.finish(6)
        assert "prefill-0 still runs" in run.stderr()


def test_replace_keeps_the_old_pod_until_the_new_one_is_available(site):
    site.populate("decode", 1)
    with started("drain", "decode-0", "--replace", "--timeout", 0, *site.flags) as run:
        run.finish(7)
        assert "so decode is back at 1" in run.stderr()
    assert (site.replicas("decode"), site.marked("decode")) == (1, set())

    with started("drain", "decode-0", "--replace", *site.flags) as run:
        run.wait_for("1 more to be created")
        site.add_pod("decode", "fresh")
        site.run("fresh")
        run.wait_for("minReadySeconds")
        assert (site.replicas("decode"), site.marked("decode")) == (2, set())
        site.set_status("decode", replicas=2, readyReplicas=2, availableReplicas=2)
        run.wait_for("1 to be removed")
        assert (site.replicas("decode"), site.marked("decode")) == (1, {"decode-0"})
        site.remove("decode-0")
        assert run.finish() == "Scaled decode to 1; started fresh; drained decode-0\n"


def test_refusals(site):
    site.populate("decode", 1)
    for command in (("scale", "decode", 0), ("drain", "decode-0"), ("scale", "router", 0)):
        assert "add --force" in refusal(6, *command, *site.flags)
    assert (site.replicas("decode"), site.replicas("router")) == (1, 1)
    assert "name one of decode-0" in refusal(5, "drain", "decode-9", *site.flags)
    site.add_pod("decode", "newer", version="b")
    assert "in a rollout" in refusal(6, "drain", "decode-0", *site.flags)
    report("scale", "decode", 0, "--force", "--no-wait", *site.flags)
    report("scale", "prefill", 0, "--no-wait", *site.flags)
    assert (site.replicas("decode"), site.replicas("prefill")) == (0, 0)


def test_deployments_are_found_by_label(site):
    def copy(name, **labels):
        deployment = site.deployment("decode")
        labels = {f"app.kubernetes.io/{key}": value for key, value in labels.items()}
        deployment["metadata"] = {"name": name, "labels": deployment["metadata"]["labels"] | labels}
        site.kube.call("POST", site.deployments, deployment)

    copy("baton-other", instance="other")
    copy("baton-autoscale", component="autoscale")
    scale = ("scale", "decode", 4, "--no-wait", *site.flags)
    assert "choose one with --instance" in refusal(2, *scale)
    assert "has no Deployment" in refusal(5, *scale, "--instance", "third")
    assert report(*scale, "--instance", "other")["notes"] == []
    assert (site.replicas("decode"), site.replicas("other")) == (1, 4)
    assert "autoscaler is running" in report(*scale, "--instance", "baton")["notes"][0]


def test_a_denied_verb_is_named_and_leaves_no_mark(site):
    site.populate("decode", 2)
    rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{site.namespace}"
    rules = site.kube.call("GET", f"{rbac}/roles/baton-operator")["rules"]
    for rule in rules:
        if rule["resources"] == ["deployments/scale"]:
            rule["verbs"].remove("patch")
    metadata = {"name": "lesser"}
    site.kube.call(
        "POST", f"/api/v1/namespaces/{site.namespace}/serviceaccounts", {"metadata": metadata}
    )
    site.kube.call("POST", f"{rbac}/roles", {"metadata": metadata, "rules": rules})
    binding = {
        "metadata": metadata,
        "roleRef": {"kind": "Role", **metadata},
        "subjects": [{"kind": "ServiceAccount", **metadata}],
    }
    site.kube.call("POST", f"{rbac}/rolebindings", binding)
    site.kube.wait_allowed(site.namespace, "patch", "pods", "lesser")
    config = site.kubeconfig({"token": site.kube.token(site.namespace, "lesser")})
    for flags in ((), ("--dry-run",), ("--replace",)):
        line = refusal(4, "drain", "decode-0", "--kubeconfig", config, *flags)
        assert "cannot patch deployments/scale" in line
        assert "Role baton-operator" in line
    assert (site.replicas("decode"), site.marked("decode")) == (2, set())


@pytest.mark.parametrize(
    ("meddling", "status", "replicas"),
    [
        ("annotate deployment baton-decode a=b", 0, 2),
        ("scale deployment baton-decode --replicas=7", 6, 7),
    ],
)
def test_a_count_that_changes_after_it_was_read_is_not_overwritten(
    site, meddling, status, replicas
):
    # A token that has always expired makes the plugin run before each call. The fourth writes.
    kubectl = f"'{TOOLS}/kubectl' --kubeconfig '{site.kube.admin_kubeconfig}' -n {site.namespace}"
    script = f"[ $RUN != 4 ] || HOME='{site.kube.folder}' {kubectl} {meddling} >&2\n"
    config = site.kubeconfig(site.plugin(script + site.give_token("2001-01-01T00:00:00Z")))
    with started("scale", "decode", 2, "--no-wait", "--kubeconfig", config) as run:
        run.finish(status)
    assert site.replicas("decode") == replicas
    assert len(site.plugin_runs()) > 4


def test_a_cluster_is_the_target_only_if_a_flag_says_so(site):
    env = {"KUBECONFIG": site.flags[1]}
    scale = ("scale", "decode", 2, "--no-wait")
    assert "say which is meant" in refusal(2, *scale, env=env)
    assert "--local cannot go with" in refusal(2, *scale, "--local", "-n", site.namespace, env=env)
    router = ("--router", f"127.0.0.1:{free_port()}")
    assert "For a cluster, add --kubernetes" in refusal(3, *scale, *router, env=env)
    env["BATON_NAMESPACE"] = site.namespace
    assert "BATON_NAMESPACE is set, so say which" in refusal(2, *scale, *router, env=env)
    assert "no router answers" in refusal(3, *scale, *router, "--local", env=env)
    assert site.replicas("decode") == 1
    assert report(*scale, "--kubernetes", env=env)["kubernetes"]
