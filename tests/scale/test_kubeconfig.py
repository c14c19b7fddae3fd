"""Every way to reach a real API server and prove who one is."""

import base64
import json
import os
import select
import socket
import socketserver
import threading

import pytest
import yaml

from harness import free_port
from harness.kube import SERVER_NAME
from scale.site import Site
from scale.support import refusal, report, started

PAST = "2001-01-01T00:00:00Z"


@pytest.fixture(scope="module")
def installed(kube, tmp_path_factory):
    with Site(kube, tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture
def site(installed, tmp_path):
    installed.folder = tmp_path
    installed.set_replicas("decode", 1)
    return installed


def assert_scales(site, *flags, env=None):
    count = site.replicas("decode") + 1
    outcome = report("scale", "decode", count, "--no-wait", *flags, env=env)
    assert site.replicas("decode") == count
    return outcome


def refused(status, *flags, env=None):
    return refusal(status, "scale", "decode", 2, "--no-wait", *flags, env=env)


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


def operator_certificate(site):
    return site.kube.issue(f"/CN=system:serviceaccount:{site.namespace}:baton-operator")


def test_a_token_in_the_home_folders_kubeconfig(site, tmp_path):
    (tmp_path / ".kube").mkdir()
    path = site.kubeconfig({"token": site.token}, name=".kube/config")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    outcome = assert_scales(site, "--kubernetes", env={"HOME": tmp_path})
    assert outcome["target"] == f"namespace {site.namespace} of context test"


def test_files_are_merged_and_the_first_to_define_a_name_wins(site, tmp_path):
    def write(name, **config):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config").write_text(json.dumps(config))
        return str(tmp_path / name / "config")

    def context(name, namespace):
        return {"name": name, "context": {"cluster": "c", "user": "u", "namespace": namespace}}

    cluster = {"server": site.kube.url + "/", "certificate-authority": "ca.pem"}
    first = write(
        "first",
        contexts=[context("good", site.namespace), context("elsewhere", "default")],
        users=[{"name": "u", "user": {"tokenFile": "token", "token": "stale"}}],
    )
    second = write(
        "second",
        clusters=[{"name": "c", "cluster": cluster}],
        users=[{"name": "u", "user": {"token": "wrong"}}, {"name": "v", "user": {"odd": 1}}],
        **{"current-context": "good"},
    )
    third = write("third", **{"current-context": "elsewhere"})
    (tmp_path / "first" / "token").write_text(site.token + "\r\n")
    (tmp_path / "second" / "ca.pem").write_bytes(site.kube.authority.read_bytes())
    env = {"KUBECONFIG": f"{tmp_path}/missing::{first}:{second}:{third}"}

    assert_scales(site, "--kubernetes", env=env)
    assert "namespace default of context elsewhere" in refused(4, "--context=elsewhere", env=env)
    assert_scales(site, "--context=elsewhere", "-n", site.namespace, env=env)
    assert "use one of elsewhere, good" in refused(2, "--context=typo", env=env)
    # The flag replaces the list.
    assert "no current-context" in refused(2, "--kubeconfig", first, env=env)


def test_client_certificates_in_files_and_inline(site):
    certificate, key = operator_certificate(site)
    files = {"client-certificate": str(certificate), "client-key": str(key)}
    assert_scales(site, "--kubeconfig", site.kubeconfig(files))
    inline = {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)}
    authority = {"certificate-authority": None}
    authority["certificate-authority-data"] = encoded(site.kube.authority)
    assert_scales(site, "--kubeconfig", site.kubeconfig(inline, authority))
    files["client-key"] = str(operator_certificate(site)[1])
    assert "certificate or key" in refused(2, "--kubeconfig", site.kubeconfig(files))


def test_the_servers_certificate_is_checked(site):
    def using(cluster):
        return "--kubeconfig", site.kubeconfig({"token": site.token}, cluster)

    assert_scales(site, *using({"tls-server-name": SERVER_NAME}))
    assert "not trusted" in refused(3, *using({"tls-server-name": "another.test"}))
    assert "not trusted" in refused(3, *using({"certificate-authority": None}))
    assert_scales(site, *using({"certificate-authority": None, "insecure-skip-tls-verify": True}))


def test_impersonation(site):
    user = {"token": site.kube.admin_token, "as": "alice", "as-user-extra": {"a.b/c": ["d"]}}
    assert 'User "alice" cannot' in refused(4, "--kubeconfig", site.kubeconfig(user))
    user["as-groups"] = ["others", "system:masters"]
    assert_scales(site, "--kubeconfig", site.kubeconfig(user))


@pytest.fixture
def proxy(kube):
    """Notes what it is asked to CONNECT to, and connects to the API server regardless."""

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            self.server.asked.append(self.rfile.readline().split()[1].decode())
            while self.rfile.readline().strip():
                pass
            with socket.create_connection(("127.0.0.1", kube.port)) as upstream:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {self.connection: upstream, upstream: self.connection}
                while ready := select.select(list(other), [], [], 60)[0]:
                    if not (data := ready[0].recv(1 << 16)):
                        return
                    other[ready[0]].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.asked = []
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_proxies(site, proxy):
    def proxied(host, fields=None, **variables):
        address = f"{host}:{site.kube.port}"
        cluster = {"server": f"https://{address}", "tls-server-name": SERVER_NAME, **(fields or {})}
        proxy.asked.clear()
        config = site.kubeconfig({"token": site.token}, cluster)
        assert_scales(site, "--kubeconfig", config, env=variables)
        assert set(proxy.asked) <= {address}
        return bool(proxy.asked)

    assert proxied("127.0.0.1", {"proxy-url": proxy.url}, NO_PROXY="*")
    assert not proxied("127.0.0.1", HTTPS_PROXY=proxy.url)
    # 0.0.0.0 leads to loopback too, but is not exempt.
    assert proxied("0.0.0.0", HTTPS_PROXY=proxy.url, NO_PROXY=f"1.0.0.0/8,{SERVER_NAME}")
    assert not proxied("0.0.0.0", HTTPS_PROXY=proxy.url, NO_PROXY="a.test, 0.0.0.0/8")


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_a_plugin_runs_once_while_its_token_lasts(site, version):
    checks = 'test "$1" = "a b"; test "$GREETING" = hello; test -z "$BATON_ADMIN_KEY"\n'
    variables = [{"name": "GREETING", "value": "hello"}]
    user = site.plugin(checks + site.give_token(), version, args=["a b"], env=variables)
    assert_scales(site, "--kubeconfig", site.kubeconfig(user), env={"BATON_ADMIN_KEY": "key"})
    assert site.plugin_runs() == [
        {
            "apiVersion": f"client.authentication.k8s.io/{version}",
            "kind": "ExecCredential",
            "spec": {"interactive": False},
        }
    ]


def test_a_plugin_runs_again_when_its_token_has_expired_or_is_rejected(site):
    script = f"if [ $RUN = 1 ]; then {site.give_token(PAST)}; else {site.give_token()}; fi"
    assert_scales(site, "--kubeconfig", site.kubeconfig(site.plugin(script)))
    assert len(site.plugin_runs()) == 2
    script = f"""if [ $RUN = 1 ]; then give '"token": "revoked"'; else {site.give_token()}; fi"""
    assert_scales(site, "--kubeconfig", site.kubeconfig(site.plugin(script)))
    assert len(site.plugin_runs()) == 2


def test_a_plugin_can_ask_a_person_at_a_terminal(site):
    script = f'echo Code? >&2; read -r code; test "$code" = 1234; {site.give_token()}'
    config = site.kubeconfig(site.plugin(script, interactiveMode="IfAvailable"))
    keyboard, terminal = os.openpty()
    with (
        open(keyboard, "wb", buffering=0) as keys,
        open(terminal, "rb"),
        started("scale", "decode", 2, "--no-wait", "--kubeconfig", config, stdin=terminal) as run,
    ):
        run.wait_for("Code?")
        keys.write(b"1234\n")
        run.finish()
    assert site.plugin_runs()[0]["spec"] == {"interactive": True}


def test_a_plugin_on_the_path_is_told_of_the_cluster_and_gives_a_certificate(site, tmp_path):
    certificate, key = operator_certificate(site)
    status = {"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()}
    user = site.plugin(f"give '{json.dumps(status)[1:-1]}'", provideClusterInfo=True)
    user["exec"]["command"] = "plugin"
    settings = {"audience": "7", "depth": 7, "list": [True, None, 'a"b']}
    cluster = {"extensions": [{"name": "client.authentication.k8s.io/exec", "extension": settings}]}
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    assert_scales(site, "--kubeconfig", site.kubeconfig(user, cluster), env=env)
    assert site.plugin_runs()[0]["spec"]["cluster"] == {
        "server": site.kube.url,
        "certificate-authority-data": encoded(site.kube.authority),
        "config": settings,
    }


@pytest.mark.parametrize(
    ("script", "fields", "cause"),
    [
        ("exit 3", {}, "exited with status 3"),
        ("echo secret", {}, "not JSON of kind ExecCredential"),
        ("yes secret", {}, "more than 1 MiB"),
        ("give ''", {}, "gave no token"),
        ("""give '"token": "secret"'""", {}, "does not accept the credentials"),
        ("""give '"token": "secret", "expirationTimestamp": "soon"'""", {}, "RFC 3339"),
        ("give ''", {"apiVersion": "client.authentication.k8s.io/v1beta1"}, "kubeconfig says"),
        ("", {"interactiveMode": "Always"}, "in a terminal"),
        ("", {"command": "./absent", "installHint": "Get it\n  from us."}, "; Get it from us."),
    ],
)
def test_a_plugin_that_fails(site, script, fields, cause):
    line = refused(4, "--kubeconfig", site.kubeconfig(site.plugin(script, **fields)))
    assert cause in line
    assert "secret" not in line.replace(str(site.folder), "")


def test_a_pods_account_whose_token_rotates(site, tmp_path):
    account = tmp_path / "account"
    env = site.kube.write_account(account, site.namespace)
    assert_scales(site, "--service-account-dir", account, env=env)
    with started("scale", "decode", 3, "--service-account-dir", account, env=env) as run:
        run.wait_for("3 more to be created")
        (account / "next").write_text(site.kube.token(site.namespace, "default"))
        (account / "next").replace(account / "token")
        run.finish(4)
        assert f'"system:serviceaccount:{site.namespace}:default" cannot' in run.stderr()
    (account / "token").unlink()
    assert "automountServiceAccountToken" in refused(2, "--service-account-dir", account, env=env)


@pytest.mark.parametrize(
    ("user", "cluster", "cause"),
    [
        ({"auth-provider": {"name": "oidc"}}, {}, "user test: auth-provider is not supported"),
        ({"tokn": "secret"}, {}, "user test: tokn is not supported"),
        ({}, {"novelty": True}, "cluster test: novelty is not supported"),
        ({"token": ["secret"]}, {}, "token must be text"),
        ({"token": "secret\nX: y"}, {}, "not one line"),
        ({"tokenFile": "absent"}, {}, "/absent: No such file"),
        ({"client-key-data": "secret!"}, {}, "client-key-data is not base64"),
        ({"client-certificate": "a"}, {}, "must go together"),
        ({"exec": {"apiVersion": "v1alpha1", "command": "a"}}, {}, '"v1alpha1" is not supported'),
        ({}, {"server": None}, "server is missing"),
        ({}, {"server": "file:///nonexistent"}, "https:// or http://"),
        ({}, {"proxy-url": "ftp://127.0.0.1"}, "proxy-url must be"),
        ({}, {"certificate-authority-data": "YQ=="}, "remove one"),
        ({}, {"certificate-authority": "config"}, "no PEM certificate"),
        ({}, {"insecure-skip-tls-verify": True}, "remove one"),
    ],
)
def test_what_is_wrong_or_not_implemented_is_named(site, user, cluster, cause):
    line = refused(2, "--kubeconfig", site.kubeconfig(user, cluster))
    assert cause in line
    assert "secret" not in line.replace(str(site.folder), "")


def test_no_usable_kubeconfig(site, tmp_path):
    assert "no cluster is known" in refused(2, "--kubernetes")
    assert "names no file" in refused(2, "--kubernetes", env={"KUBECONFIG": tmp_path / "absent"})
    assert "No such file" in refused(2, "--kubeconfig", tmp_path / "absent")
    assert "cannot be a namespace" in refused(2, *site.flags, "--namespace", "a/b")
    path = tmp_path / "config"
    for text, cause in (
        ("a: b\nusers: [", "not YAML: line"),
        ("words", "expected a mapping"),
        (yaml.safe_dump({"users": [{"name": "u"}, {"name": "u"}]}), "defined twice"),
    ):
        path.write_text(text)
        assert cause in refused(2, "--kubeconfig", path)


def test_an_unreachable_cluster(site):
    server = f"https://127.0.0.1:{free_port()}"
    line = refused(3, "--kubeconfig", site.kubeconfig({}, {"server": server}))
    assert f"no cluster answers at {server}" in line
