"""The pytest plugin.

Every run of pytest loads it, so it imports the checker only for a test that `rule_tests` made. That
import is inside a function, because pytest reads a plugin's globals, which resolves lazy imports.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import pytest

from onceward_fuzz.testing.xdist_shards import CHANNEL_KEY, ShardDispatcher

_DISPATCHER_KEY = pytest.StashKey[ShardDispatcher]()


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the options that override the arguments of `rule_tests` to `parser`."""
    group = parser.getgroup("onceward")
    group.addoption("--onceward-seed", type=int, metavar="N", help="Overrides each seed.")
    group.addoption(
        "--onceward-scenarios", type=int, metavar="N", help="Run this many for each profile."
    )


def pytest_configure(config: pytest.Config) -> None:
    """Register the `onceward` marker in `config`."""
    config.addinivalue_line("markers", "onceward: a test that `rule_tests` made")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Give the xdist worker `node` a channel to the dispatcher on the controller."""
    if node.config.option.dist == "each":  # Each worker checks its own environment in full.
        return
    dispatcher = node.config.stash.setdefault(_DISPATCHER_KEY, ShardDispatcher())
    node.workerinput[CHANNEL_KEY] = dispatcher.register_worker(node.gateway.newchannel())


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """If `metafunc` is a function that `rule_tests` made, parametrize it by rule."""
    marker = metafunc.definition.get_closest_marker("onceward")
    if marker and "suite" in marker.kwargs:
        from onceward_fuzz.testing.suite_runner import SuiteRunner

        runner = SuiteRunner(marker.kwargs["suite"], metafunc.definition.nodeid, metafunc.config)
        tests = [pytest.param((runner, test_id), id=test_id) for test_id in runner.get_test_ids()]
        metafunc.parametrize("onceward_rule", tests, indirect=True)


@pytest.fixture
def onceward_rule(request: pytest.FixtureRequest) -> Callable[[], None]:
    """Return the body of the test that `rule_tests` made for the rule in `request`."""
    runner, rule_id = request.param
    # Another parametrized fixture may change the target, so each of its values gets a campaign.
    indices = request.node.callspec.indices
    other_parameters = [item for item in indices.items() if item[0] != "onceward_rule"]
    return partial(runner.assert_rule, rule_id, str(other_parameters))
