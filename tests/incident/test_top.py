"""`baton top`."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
from contextlib import contextmanager

import pytest

from harness import wait_until
from incident.support import endless

ENTER, LEAVE = "\x1b[?1049h", "\x1b[?1049l"


class Terminal:
    """`baton top` in the foreground of a pseudo-terminal."""

    def __init__(self, operator, interval):
        self.master, self.slave = pty.openpty()
        self.settings = termios.tcgetattr(self.slave)
        self.output = ""
        self.resize(30, 120)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *operator.command("top", "--interval", interval)],
            env=os.environ | {"TERM": "xterm"},
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read(self):
        while select.select([self.master], [], [], 0)[0]:
            self.output += os.read(self.master, 1 << 16).decode()
        return self.output

    def wait_for(self, text):
        """Returns the lines of the latest frame, once it has `text`."""

        def frame():
            latest = self.read().rpartition("\x1b[1H")[2]
            lines = re.sub(r"\x1b\[[JK]", "", re.sub(r"\x1b\[\d+H", "\n", latest))
            return text in lines and lines.splitlines()

        return wait_until(frame, f"'{text}' on the screen", 60)

    def assert_restored(self):
        wait_until(lambda: self.read().endswith(LEAVE), "the first screen")
        assert termios.tcgetattr(self.slave) == self.settings


@contextmanager
def watching(operator, interval=0.1):
    terminal = Terminal(operator, interval)
    try:
        terminal.wait_for("decode-0")
        assert terminal.output.startswith(ENTER)
        yield terminal
    finally:
        terminal.process.kill()
        terminal.process.wait()
        os.close(terminal.master)
        os.close(terminal.slave)


def test_a_pipe_gets_plain_frames(operator):
    text = operator.text("top", "--interval", 0.1)
    assert "\x1b" not in text and "Links: 1 ready over " in text
    assert [line.split()[:2] for line in text.splitlines()[-2:]] == [
        ["prefill-0", "ready"],
        ["decode-0", "ready"],
    ]
    assert operator.text("top", "--interval", 0.1, "--count", 2).count(": healthy\n") == 2


def test_json_frames_show_queues_pools_and_rates(fleet, operator):
    def frame():
        top = operator.json("top", "--interval", 0.1)
        (router,), (_, decode) = top["routers"], top["workers"]
        return (
            (decode["requests_running"], decode["requests_waiting"]) == (2, 1)
            and router["requests"] == 1
            and router["between_tokens_seconds"]
            and decode["output_tokens_per_second"]
            and decode["pages_pinned"]
            and decode["busy"]
            and [link["state"] for link in top["links"]] == ["ready"]
            and top
        )

    with endless(fleet, n=3):
        top = wait_until(frame, "two choices to run and one to wait", 60)
    (router,), (prefill, decode) = top["routers"], top["workers"]
    assert router["between_tokens_seconds"]["p50"] > 0
    assert 0 < decode["pages_pinned"] < decode["pages_total"]
    assert 0 < decode["busy"] <= 1
    assert prefill["id"] == "prefill-0"


def test_it_follows_a_resize_and_ctrl_z_between_frames(operator):
    with watching(operator, interval=3600) as terminal:
        terminal.resize(5, 20)
        lines = terminal.wait_for("more lines")
        assert len(lines) == 5 and max(map(len, lines)) == 20
        terminal.resize(30, 120)
        terminal.wait_for("decode-0")

        os.write(terminal.master, b"\x1a")
        os.waitpid(terminal.process.pid, os.WUNTRACED)
        terminal.assert_restored()
        terminal.process.send_signal(signal.SIGCONT)
        wait_until(lambda: "decode-0" in terminal.read().rpartition(LEAVE)[2], "a new frame")
        os.write(terminal.master, b"q")
        assert terminal.process.wait(60) == 0
        terminal.assert_restored()


@pytest.mark.parametrize("frozen", [False, True])
def test_ctrl_c_restores_the_terminal(fleet, operator, frozen):
    with watching(operator) as terminal:
        fleet.process["router"].send_signal(signal.SIGSTOP if frozen else signal.SIGCONT)
        try:
            os.write(terminal.master, b"\x03")
            terminal.assert_restored()
            assert terminal.process.wait(60) == 0
        finally:
            fleet.process["router"].send_signal(signal.SIGCONT)


def test_it_outlasts_its_router(fleet, operator):
    command = operator.command("top", "--json", "--count", 0, "--interval", 0.1)
    with watching(operator) as terminal, subprocess.Popen(command, stdout=subprocess.PIPE) as piped:
        try:
            frames = map(json.loads, piped.stdout)
            assert next(frames)["routers"]
            fleet.stop("router", signal.SIGKILL)
            terminal.wait_for("no router answers; trying again")
            assert next(frame for frame in frames if not frame["routers"])["problems"]
            fleet.restart_router()
            terminal.wait_for(": healthy")
            assert next(frame for frame in frames if frame["healthy"])["workers"]
        finally:
            piped.kill()
