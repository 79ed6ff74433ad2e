"""Dynamic batching. A long wait makes a batch leave exactly when it is full."""

import pytest
from harness import tensor, text


@pytest.fixture
def batching(configured):
    def batching(method, size, wait_ms=600000, timeout=2400):
        batching = {"max_batch_size": size, "max_wait_ms": wait_ms}
        return configured(method=method, batching=batching, request_timeout=timeout)

    return batching


@pytest.fixture
def at_once(server, background):
    return lambda model, *requests: list(
        background.map(lambda r: server.infer(model, *r), requests)
    )


def test_each_request_gets_its_own_rows(server, batching, at_once):
    name = batching("rows", 4)
    replies = at_once(name, *([tensor("x", x)] for x in ([[1, 2]], [[3, 4], [5, 6]], [[7, 8]])))
    assert [reply.outputs() for reply in replies] == [
        {"y": [2, 4], "batch": [4]},
        {"y": [6, 8, 10, 12], "batch": [4, 4]},
        {"y": [14, 16], "batch": [4]},
    ]
    assert server.metric(f'pyplex_batch_rows_count{{model="{name}"}}') == 1


def test_text(batching, at_once):
    replies = at_once(batching("shout", 3), [text("texts", "a", "b")], [text("texts", "c")])
    assert [reply.outputs() for reply in replies] == [
        {"loud": ["A", "B"], "batch": [3, 3]},
        {"loud": ["C"], "batch": [3]},
    ]


def test_only_like_requests_are_joined(batching, at_once):
    kinds = [
        [tensor("x", [[1]])],
        [tensor("x", [[1, 1]])],
        [tensor("x", [[1]], "INT32")],
        [tensor("x", [[1]]), tensor("factor", [3], "INT64")],
        [tensor("x", [[1]]), tensor("factor", [4], "INT64")],
    ]
    outputs = [reply.outputs() for reply in at_once(batching("rows", 2), *kinds * 2)]
    assert [output["y"] for output in outputs] == [[2], [2, 2], [2], [3], [4]] * 2
    assert all(output["batch"] == [2] for output in outputs)


def test_a_lone_request_leaves_after_the_wait(server, batching):
    assert server.infer(batching("rows", 8, wait_ms=5), tensor("x", [1])).outputs()["batch"] == [1]


def test_a_request_beyond_the_largest_size_runs_alone(server, batching):
    assert server.infer(batching("rows", 2), tensor("x", [1, 2, 3])).outputs()["y"] == [2, 4, 6]


def test_a_request_that_raises_fails_no_other(batching, at_once):
    first, bad, last = at_once(batching("rows", 3), *([tensor("x", [x])] for x in (1, -1, 3)))
    assert bad.error(500) == "ValueError: a negative input"
    assert (first.outputs()["y"], last.outputs()["y"]) == ([2], [6])


def test_a_request_that_never_ends_fails_no_other(batching, at_once):
    good, bad = at_once(
        batching("rows", 2, timeout=3), [tensor("x", [1])], [tensor("x", ["Infinity"])]
    )
    assert "took more than 3 s" in bad.error(504)
    assert good.outputs()["y"] == [2]


def test_outputs_that_cannot_be_parted_are_still_right(server, batching, at_once):
    name = batching("total", 2)
    replies = at_once(name, [tensor("x", [[1, 2]])], [tensor("x", [[3, 4]])])
    assert [reply.outputs()["output_0"] for reply in replies] == [[3], [7]]
    assert server.events("batch_not_parted", model=name)
