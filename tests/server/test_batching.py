"""Dynamic batching. A long wait makes a batch leave exactly when it is full."""

import pytest
from harness import tensor, text


@pytest.fixture
def batching(server, configured):
    def batching(method, size, first=None, wait_ms=600000, timeout=2400):
        """Batching begins once the `first` input has been answered, which does not wait."""
        batching = {"max_batch_size": size, "max_wait_ms": wait_ms}
        name = configured(method=method, batching=batching, request_timeout=timeout)
        server.infer(name, first or tensor("x", [1])).outputs()
        return name

    return batching


@pytest.fixture
def at_once(server, background):
    return lambda model, *requests: list(
        background.map(lambda r: server.infer(model, *r), requests)
    )


def test_each_request_gets_its_own_rows(server, batching, at_once):
    name = batching("rows", 4, tensor("x", [[0, 0]]))
    replies = at_once(name, *([tensor("x", x)] for x in ([[1, 2]], [[3, 4], [5, 6]], [[7, 8]])))
    assert [reply.outputs() for reply in replies] == [
        {"y": [2, 4], "batch": [4]},
        {"y": [6, 8, 10, 12], "batch": [4, 4]},
        {"y": [14, 16], "batch": [4]},
    ]
    assert server.metric(f'pyplex_batch_rows_count{{model="{name}"}}') == 1


def test_text(batching, at_once):
    name = batching("shout", 3, text("texts", "first"))
    replies = at_once(name, [text("texts", "a", "b")], [text("texts", "c")])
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
    name = batching("rows", 2, *kinds[0])
    outputs = [reply.outputs() for reply in at_once(name, *kinds * 2)]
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
    assert len(server.events("batching_delayed", model=name)) == 1


@pytest.mark.parametrize("first", [[[0, 0]], [[0, 0], [0, 0]]])
@pytest.mark.parametrize(
    ("method", "expected"),
    [("each_row", [[1, 2], [3, 4]]), ("layers_first", [[1, 2, -1, -2], [3, 4, -3, -4]])],
)
def test_sizes_that_agree_by_chance_leak_no_rows(batching, at_once, method, expected, first):
    name = batching(method, 2, tensor("x", first))
    replies = at_once(name, [tensor("x", [[1, 2]])], [tensor("x", [[3, 4]])])
    assert [reply.outputs() for reply in replies] == [{"output_0": own} for own in expected]


def test_a_batch_with_other_outputs_turns_batching_off(server, batching, at_once):
    name = batching("each_row", 2, tensor("x", [[0]]))
    replies = at_once(name, [tensor("x", [[1, 2]])], [tensor("x", [[3, 4]])])
    assert [reply.outputs() for reply in replies] == [{"output_0": [1, 2]}, {"output_0": [3, 4]}]
    assert server.infer(name, tensor("x", [[5]])).outputs() == {"output_0": [5]}
    assert len(server.events("batching_turned_off", model=name)) == 1
    assert server.metric(f'pyplex_batch_rows_count{{model="{name}"}}') == 1


def test_a_batch_of_the_first_size_is_parted_once_another_size_has_fitted(batching, at_once):
    name = batching("rows", 2, tensor("x", [0, 0]))
    for rows in (1, 2):
        replies = at_once(name, [tensor("x", [1])], [tensor("x", [2])])
        assert [reply.outputs() for reply in replies] == [
            {"y": [y], "batch": [rows]} for y in (2, 4)
        ]
