"""Runs the programs that are written against the public headers."""


def test_the_api(shell, build, files):
    program = build / "tests/compatibility/compatible_api"
    assert shell(f"'{program}' \"$PYTHON\" '{files}'") == "compatible\n"


def test_the_loader(shell, build):
    assert shell(f"'{build}/tests/compatibility/compatible_loader'") == "compatible\n"


def test_batching(shell, build):
    assert shell(f"'{build}/tests/compatibility/compatible_batching' \"$PYTHON\"") == "compatible\n"


def test_the_api_for_servers(shell, build, files):
    assert shell(f"'{build}/tests/compatibility/compatible_operating' '{files}'") == "compatible\n"


def test_the_api_under_load(shell, build):
    assert shell(f"'{build}/tests/compatibility/compatible_under_load'") == "compatible\n"


def test_a_model_script(shell, build):
    assert shell(f"'{build}/tests/compatibility/compatible_models' .") == "compatible\n"
