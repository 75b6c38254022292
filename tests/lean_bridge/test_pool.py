"""Limits, failures and the life of Lean's processes."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from lean_bridge import local, toolchain
from lean_bridge.cache import Cache
from lean_bridge.checker import Caches, Checker
from lean_bridge.errors import BadInput, LeanFailure
from lean_bridge.launch import Identity, launcher
from lean_bridge.pool import LeanPool
from lean_bridge.process import Server
from lean_bridge.response import fenced
from lean_bridge.settings import LeanSettings
from lean_bridge.supervisor import Supervisor, imports_of
from lean_bridge.verdict import Reason
from lean_bridge.worker import Worker
from tests.lean_bridge.samples import SUCCESSOR, WITNESS, answer, theorem
from tests.watching import is_gone, wait_until

GOOD = answer(SUCCESSOR, "omega")
ASLEEP = answer(SUCCESSOR, "sleep 9999999")
LOOP = "repeat rw [Nat.add_comm]"


class Watched:
    """A checker on real Lean, with a record of the processes that it has started."""

    def __init__(self, settings, caches=None):
        self.servers: list[Server] = []
        self._launch = launcher(settings)
        self.checker = Checker(Supervisor(self._start, settings), settings, caches or Caches())

    def _start(self):
        backend = self._launch()
        self.servers.append(backend.server)
        return backend


@pytest.fixture
def watch(lean):
    made = []

    def make(caches=None, **changes):
        made.append(Watched(replace(lean.settings, **changes), caches))
        return made[-1]

    yield make
    for watched in made:
        watched.checker.supervisor.stop()


@pytest.mark.parametrize(
    ("reason", "limits", "step"),
    [
        (Reason.HEARTBEATS, {"heartbeats": 500}, LOOP),
        (Reason.TIMEOUT, {"proof_seconds": 2}, "sleep 9999999"),
        (Reason.FLOOD, {}, f'iterate 12 trace "{"x" * 100_000}"'),
        (Reason.MEMORY, {"lean_memory_gb": 0.2}, "have : (1 <<< 2400000000) % 3 = 1 := by decide"),
        (Reason.CRASH, {}, "have : (1 <<< 8000000000) % 3 = 1 := by decide +kernel"),
    ],
    ids=["loop", "sleep", "flood", "memory", "crash"],
)
def test_a_runaway_proof_gets_its_own_reason_and_costs_only_itself(lean_with, reason, limits, step):
    responses = [GOOD, answer(SUCCESSOR, step, "omega"), answer(SUCCESSOR, "exact h")]
    verdicts = lean_with(**limits).verify_all((SUCCESSOR, response) for response in responses)
    assert [verdict.reason for verdict in verdicts] == [Reason.PROVED, reason, Reason.PROVED]


def test_a_flood_past_leans_messages_is_stopped(pool):
    step = f'iterate 40 iterate 40 dbg_trace "{"x" * 1000}"'
    assert pool.verify(SUCCESSOR, answer(SUCCESSOR, step, "omega")).reason == Reason.FLOOD
    assert pool.verify(SUCCESSOR, answer(SUCCESSOR, 'dbg_trace "{}"', "omega")).proved


def test_too_many_messages_are_a_flood(pool):
    proof = '\n  trace "x"' * 100 + "\n  trivial\n"
    helpers = "".join(f"theorem loud{index} : True := by{proof}" for index in range(11))
    assert pool.verify(SUCCESSOR, fenced(helpers + theorem(SUCCESSOR, "omega"))).reason == Reason.FLOOD


def test_neither_header_nor_proof_can_lift_the_heartbeat_limit(lean_with):
    lean = lean_with(heartbeats=500)
    problem = replace(SUCCESSOR, header="set_option maxHeartbeats 0\n")
    for option in "", "set_option maxHeartbeats 0 in\n", "set_option maxHeartbeats 99999999\n":
        verdict = lean.verify(problem, fenced(option + theorem(problem, LOOP)))
        assert verdict.reason == Reason.HEARTBEATS
        assert "(500)" in verdict.errors[0].text


def test_a_worker_killed_while_idle_is_replaced(watch):
    watched = watch()
    assert watched.checker.check_problem(SUCCESSOR).proved
    watched.servers[0].child.kill()
    assert watched.checker.verify(SUCCESSOR, GOOD).proved
    assert len(watched.servers) == 2


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "suspended"])
def test_a_worker_lost_in_mid_proof_costs_the_proof_nothing(watch, blow):
    watched = watch(proof_seconds=2 if blow == signal.SIGSTOP else 180)
    assert watched.checker.check_problem(SUCCESSOR).proved
    first = watched.servers[0]
    send = first._send

    def send_and_strike(data):
        unsent = send(data)
        first.child.send_signal(blow)
        return unsent

    first._send = send_and_strike
    assert watched.checker.verify(SUCCESSOR, answer(SUCCESSOR, "sleep 200", "exact h")).proved
    assert len(watched.servers) == 2


def test_a_proof_outlasts_several_kills_from_outside_but_not_endless_ones(pool, monkeypatch):
    ask, kills = Server.ask, []

    def kill_and_ask(server, request, seconds):
        if kills and "omega" in request:
            server.child.send_signal(kills.pop())
        return ask(server, request, seconds)

    monkeypatch.setattr(Server, "ask", kill_and_ask)
    with LeanPool(pool.settings) as lean:
        kills += [signal.SIGKILL] * 6
        assert (lean.verify(SUCCESSOR, GOOD).reason, len(kills)) == (Reason.CRASH, 1)
        kills += [signal.SIGTERM] * 2
        assert (lean.verify(SUCCESSOR, GOOD).reason, len(kills)) == (Reason.PROVED, 0)


def test_many_threads_lose_no_request_when_every_worker_is_killed(pool):
    before, tactics = set(psutil.Process().children()), ["omega", "rfl"] * 12
    with LeanPool(pool.settings) as lean, ThreadPoolExecutor(12) as threads:
        responses = [answer(SUCCESSOR, f"sleep {20 + index}", one) for index, one in enumerate(tactics)]
        calls = [threads.submit(lean.verify, SUCCESSOR, response) for response in responses]
        wait_until(lambda: any(call.done() for call in calls))
        for child in set(psutil.Process().children()) - before:
            child.kill()
        assert [call.result().reason for call in calls] == [Reason.PROVED, Reason.ERROR] * 12


LISTS = [replace(SUCCESSOR, header=header) for header in ("", "import Init.Omega\n", "import Init.Data\n")]


def server_of(checker, problem):
    assert checker.supervisor.judge(problem, theorem(problem, "omega"), 60).proved
    return checker.supervisor._backend.server


def test_each_list_of_imports_keeps_a_process_of_its_own(lean_with):
    lean = lean_with()
    servers = [lean.call(server_of, problem) for problem in LISTS * 2]
    assert len(set(servers)) == 3
    assert servers[:3] == servers[3:]
    other = replace(
        WITNESS, header="-- import Std\nimport  Init.Omega\nopen Nat\n", statement=SUCCESSOR.statement
    )
    assert lean.call(server_of, other) is servers[1]


@pytest.mark.parametrize("limit", ["memory", "count"])
def test_the_list_used_longest_ago_gives_up_its_process(pool, monkeypatch, limit):
    if limit == "memory":
        monkeypatch.setattr(Server, "memory_gb", lambda _: 0.9)
    else:
        monkeypatch.setattr(local, "MOST_SPARE", 1)
    with LeanPool(replace(pool.settings, lean_workers=1)) as lean:
        servers = [lean.call(server_of, LISTS[index]) for index in (0, 1, 0, 2)]
        assert [server.child.poll() is None for server in servers] == [True, False, True, True]


def test_one_process_never_loads_a_second_list(watch):
    watched = watch()
    assert all(watched.checker.check_problem(problem).proved for problem in LISTS[:2])
    assert [server.child.returncode for server in watched.servers] == [-signal.SIGKILL, None]


def test_a_batch_is_judged_list_by_list_and_comes_back_in_order(pool, monkeypatch):
    monkeypatch.setattr(local, "MOST_SPARE", 0)
    load, loaded = Worker.load_imports, []
    monkeypatch.setattr(
        Worker, "load_imports", lambda worker, header: (loaded.append(header), load(worker, header))
    )
    tactics = ["omega", "rfl", "rfl", "exact h"]
    pairs = [(problem, answer(problem, one)) for problem, one in zip(LISTS[:2] * 2, tactics, strict=True)]
    with LeanPool(replace(pool.settings, lean_workers=1)) as lean:
        assert [verdict.proved for verdict in lean.verify_all(pairs)] == [True, False, False, True]
    assert loaded == ["", "import Init.Omega\n"]


def test_the_imports_of_a_header():
    header = "/- import No -/ import A import B.C -- import No\r\npublic import all D\ndef reimport x := 1\n"
    assert imports_of(replace(SUCCESSOR, header=header)) == ("A", "B.C", "D")


def test_hosts_with_different_leans_are_refused():
    def spread(make, **_):
        hosts = [make(), make()]
        hosts[1].identity = lambda: Identity("4.15.0", "repl")
        return SimpleNamespace(size=2, call=lambda job, *arguments: job(hosts.pop(0), *arguments))

    with pytest.raises(
        BadInput, match=r"one has Lean 4\.33.* with the worker, and .* 4\.15\.0 with the repl"
    ):
        LeanPool(spread=spread).verify(SUCCESSOR, GOOD)


def test_a_worker_that_has_grown_is_replaced_between_proofs(watch):
    watched = watch()
    assert watched.checker.check_problem(SUCCESSOR).proved
    watched.servers[0].memory_gb = lambda: 3.0
    assert watched.checker.verify(SUCCESSOR, GOOD).proved
    assert [server.child.returncode for server in watched.servers] == [-signal.SIGKILL, None]


PROVED = """echo '{"reason": "proved"}'"""


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("echo 'no such library' >&2; exit 127", "cannot load the imports.*status 127. no such library"),
        ("while read line; do echo nonsense; done", "not a JSON object"),
        ("while read line; do echo '{}'; done", "no known reason"),
        (f"read line; {PROVED}; read line; {PROVED}", "fails on a trivial proof too"),
        (f"read line; {PROVED}", "fails on a trivial proof too"),
    ],
    ids=["at start", "nonsense", "wrong JSON", "on every proof", "on every statement"],
)
def test_a_broken_lean_is_a_failure_and_never_a_verdict(tmp_path, script, complaint):
    binary = tmp_path / "worker"
    binary.write_text(f"#!/bin/sh\n{script}\n")
    binary.chmod(0o755)
    settings = LeanSettings()
    checker = Checker(Supervisor(partial(Worker, binary, {}, settings), settings), settings)
    for call in checker.verify, checker.repair:
        with pytest.raises(LeanFailure, match=complaint):
            call(SUCCESSOR, GOOD)


def test_a_lean_that_cannot_start_is_a_failure(tmp_path):
    with pytest.raises(LeanFailure, match="Could not start"):
        Worker(tmp_path / "missing", {}, LeanSettings())
    with pytest.raises(LeanFailure, match="does not run"):
        toolchain.build_worker(tmp_path)


def test_imports_beyond_the_memory_limit_are_a_failure_with_advice(lean_with):
    with pytest.raises(LeanFailure, match="Raise --lean-memory-gb"):
        lean_with(lean_memory_gb=0.001).verify(SUCCESSOR, GOOD)


PARENT = """
import sys
from pathlib import Path
from lean_bridge.pool import LeanPool
from lean_bridge.process import Server
from lean_bridge.settings import LeanSettings
from tests.lean_bridge.samples import SUCCESSOR

pool = LeanPool(LeanSettings(lean_workers=1, lean_repl=Path(sys.argv[2]) if sys.argv[2] else None))
pool.check_problem(SUCCESSOR)
send = Server._send
Server._send = lambda server, data: (send(server, data), print("sent", flush=True))[0]
pool.verify(SUCCESSOR, sys.argv[1])
"""


def test_no_process_outlives_a_killed_parent(lean):
    command = [sys.executable, "-c", PARENT, ASLEEP, lean.settings.lean_repl or ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as parent:
        assert parent.stdout and parent.stdout.readline() == b"sent\n"
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(children) == 2  # Lean, which is asleep and deaf to its input, and its tether.
    wait_until(lambda: all(map(is_gone, children)))


def test_closing_ends_every_process_and_the_calls_in_progress(lean_with):
    others = set(psutil.Process().children())
    lean = lean_with()
    assert lean.check_problem(SUCCESSOR).proved
    children = set(psutil.Process().children()) - others
    with ThreadPoolExecutor(2) as threads:
        calls = [threads.submit(lean.verify, SUCCESSOR, ASLEEP) for _ in range(2)]
        wait_until(lambda: lean._checkers._busy)
        lean.close()
        assert [type(call.exception()) for call in calls] == [LeanFailure] * 2
    assert [is_gone(child) for child in children] == [True, True]


def test_verdicts_come_back_in_order_from_several_workers(pool):
    pairs = [(SUCCESSOR, answer(SUCCESSOR, "sleep 200", "omega"))]
    pairs += [(WITNESS, answer(WITNESS, f"exact ⟨b - a - {gap}, by omega⟩")) for gap in (0, 1, 2, 1, 3)]
    assert [verdict.proved for verdict in pool.verify_all(pairs)] == [True, False, True, False, True, False]


def test_only_recent_and_repeatable_verdicts_are_cached(watch):
    checker = watch(Caches(verdicts=Cache(2))).checker
    first = checker.verify(SUCCESSOR, GOOD)
    assert checker.verify(SUCCESSOR, f"Other words.\n{GOOD}") is first
    for tactic in "exact h", "assumption":
        checker.verify(SUCCESSOR, answer(SUCCESSOR, tactic))
    assert checker.verify(SUCCESSOR, GOOD) is not first

    slow = answer(SUCCESSOR, "sleep 300", "omega")
    hurried = replace(checker, settings=replace(checker.settings, proof_seconds=0.01))
    assert hurried.verify(SUCCESSOR, slow).reason == Reason.TIMEOUT
    assert checker.verify(SUCCESSOR, slow).proved


def test_a_cache_drops_what_was_used_least_recently():
    cache = Cache[int](2)
    cache.put(("a", "b"), 1)
    cache.put(("ab", ""), 2)
    assert cache.get(("a", "b")) == 1
    cache.put(("ab", None), 3)
    assert [cache.get(key) for key in [("a", "b"), ("ab", ""), ("ab", None)]] == [1, None, 3]


def test_a_problem_that_has_left_the_workers_cache_is_loaded_again(pool):
    with LeanPool(replace(pool.settings, lean_workers=1)) as lean:
        problems = [replace(SUCCESSOR, header=f"-- {number}\n") for number in range(520)]
        assert all(lean.check_problem(problem).proved for problem in problems)
        assert lean.verify(problems[0], GOOD).proved


@pytest.mark.parametrize(
    ("cores", "free_gb", "container", "size"),
    [(8, 100, None, 8), (8, 13, None, 3), (8, 1, None, 1), (8, 100, "max", 8), (8, 100, "9000000000", 2)],
)
def test_the_pool_is_sized_by_cores_and_memory(monkeypatch, tmp_path, cores, free_gb, container, size):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=free_gb * 1e9))
    monkeypatch.setattr("plpo_base._CONTAINER_LIMIT", tmp_path / "memory.max")
    if container:
        (tmp_path / "memory.max").write_text(f"{container}\n")
    assert local.default_size(memory_gb=4) == size


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ({"lean_workers": 0}, "--lean-workers must be a positive number"),
        ({"proof_seconds": float("nan")}, "--proof-seconds must be a positive number"),
        ({"tactics": ()}, "one or more tactics"),
        ({"tactics": ("simp\nomega",)}, "each on one line"),
        ({"lean_project": Path(__file__).parent}, "has no lakefile"),
        ({"lean_repl": Path("no/such/repl")}, "does not exist"),
    ],
)
def test_bad_settings_are_named(setting, complaint):
    with pytest.raises(BadInput, match=complaint):
        LeanSettings(**setting)


def test_the_cache_folder_follows_the_environment(monkeypatch, tmp_path):
    monkeypatch.delenv("PLPO_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert toolchain.cache_folder() == tmp_path / "plpo-jax"
    (tmp_path / "file").touch()
    monkeypatch.setenv("PLPO_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(BadInput, match=r"Cannot write to .*Set PLPO_CACHE"):
        toolchain.installed_lean()
