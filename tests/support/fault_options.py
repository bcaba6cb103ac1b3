"""The fault suite's options, and its count of kills."""

from collections import Counter


def pytest_addoption(parser):
    group = parser.getgroup("faults")
    group.addoption(
        "--rounds",
        type=int,
        default=1,
        help="each has two kills of a deploy and its teardown, and six of a shared service",
    )
    group.addoption("--fault-seed", type=int, default=0, help="chooses the victims and the moments")


def pytest_generate_tests(metafunc):
    if "round_" in metafunc.fixturenames:
        metafunc.parametrize("round_", range(metafunc.config.getoption("rounds")))


def pytest_terminal_summary(terminalreporter):
    reports = [r for kind in ("passed", "failed") for r in terminalreporter.stats.get(kind, ())]
    kills = Counter(tuple(v) for r in reports for name, v in r.user_properties if name == "kill")
    if kills:
        terminalreporter.section(f"{kills.total()} kills")
        for (flow, victim, status), count in sorted(kills.items()):
            terminalreporter.line(f"{count:4}  {victim:10} during {flow:16}  ended {status}")
