"""The interactive prompt, through a terminal and through a pipe."""

import fcntl
import os
import re
import select
import signal
import subprocess
import termios

import pytest

CONTROL_C, CONTROL_D, CONTROL_A, UP = "\x03", "\x04", "\x01", "\x1b[A"


class Terminal:
    def __init__(self, *command):
        self.fd, other_end = os.openpty()

        def take_terminal():
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        self.process = subprocess.Popen(
            command,
            stdin=other_end,
            stdout=other_end,
            stderr=other_end,
            start_new_session=True,
            preexec_fn=take_terminal,
            env=os.environ | {"TERM": "xterm", "PYPLEX_HISTORY": os.path.abspath("history")},
        )
        os.close(other_end)
        self.unread = ""
        self.expect(">>> ")

    def expect(self, pattern):
        """Reads up to a match, and returns all that."""
        while not (match := re.search(pattern, self.unread)):
            assert select.select([self.fd], [], [], 120)[0], f"no {pattern!r} in {self.unread!r}"
            self.unread += os.read(self.fd, 4096).decode(errors="replace").replace("\r", "")
        text, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return text

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def enter(self, keys):
        """Types a line, and returns what follows its echo, up to and with the next prompt."""
        self.type(keys + "\n")
        self.expect("\n")
        return self.expect(r"(>>>|\.\.\.) $")

    def settle(self):
        """Python misses a signal that comes just before it blocks, until the next one."""
        select.select([], [], [], 0.2)


@pytest.fixture
def open_terminal():
    terminals = []

    def open_terminal(*command):
        terminals.append(Terminal(*command))
        return terminals[-1]

    yield open_terminal
    for terminal in terminals:
        terminal.process.kill()
        terminal.process.wait()
        os.close(terminal.fd)


@pytest.fixture
def program(build):
    return build / "bin/interactive_embedded_interpreter"


@pytest.fixture
def terminal(open_terminal, program):
    return open_terminal(program)


def test_statements_span_lines_and_show_tracebacks(terminal):
    assert terminal.enter("def half(x):") == "[0] ... "
    terminal.enter("\treturn 1 / x")
    assert terminal.enter("") == "[0] >>> "
    assert terminal.enter("half(2)") == "0.5\n[0] >>> "
    traceback = terminal.enter("half(0)")
    assert "return 1 / x" in traceback
    assert "ZeroDivisionError" in traceback
    assert "pyplex" not in traceback
    assert "SyntaxError" in terminal.enter("1 +* 2")
    terminal.type(CONTROL_D)
    assert terminal.process.wait(60) == 0


def test_lines_are_edited_completed_and_remembered(terminal, open_terminal, build):
    assert terminal.enter(f"2 * 3{CONTROL_A}1").startswith("36\n")
    terminal.enter("%use 1")
    terminal.enter("only_in_the_second = 'found'")
    assert terminal.enter("only_in\t") == "'found'\n[1] >>> "
    terminal.enter("40 + 2")
    terminal.type(CONTROL_D)
    terminal.process.wait(60)
    assert open_terminal(build / "bin/pyplex", "python").enter(UP) == "42\n>>> "


def test_commands_choose_the_interpreters(terminal):
    terminal.enter("%all import os; me = os.environ['PYPLEX_INTERPRETER']")
    assert terminal.enter("%use 1") == "[1] >>> "
    assert terminal.enter("me").startswith("'1'\n")
    assert sorted(terminal.enter("%all me").splitlines()[:2]) == ["[0] '0'", "[1] '1'"]
    assert "from 0 to 1" in terminal.enter("%use 2")
    assert "%all STATEMENT" in terminal.enter("%nonsense")
    terminal.type("exit(7)\n")
    assert terminal.process.wait(60) == 7


@pytest.mark.parametrize(
    "work", ["time.sleep(1000)", "all(itertools.count(1) for _ in iter(int, 1))"]
)
def test_ctrl_c_interrupts_only_what_is_running(terminal, work):
    terminal.enter("%all import itertools, time")
    terminal.enter("%use 1")
    terminal.type(f"print('be' + 'gun'); {work}\n")
    terminal.expect("begun")
    terminal.settle()
    terminal.type(CONTROL_C)
    assert terminal.expect(">>> $").count("KeyboardInterrupt") == 1

    terminal.type(f"%all print('be' + 'gun'); {work}\n")
    terminal.expect("(?s)begun.*begun")
    terminal.settle()
    terminal.type(CONTROL_C)
    assert terminal.expect(">>> $").count("KeyboardInterrupt") == 2


def test_ctrl_c_drops_a_half_typed_statement(terminal):
    terminal.enter("if True:")
    terminal.settle()
    terminal.type(CONTROL_C)
    terminal.expect("KeyboardInterrupt\n.*>>> ")
    assert terminal.enter("1").startswith("1\n")


def test_piped_input_prints_only_results(run, program):
    text = "\ufeffx = 1\r\nfor i in range(2):\r\n    x += 1\r\nx\n# note\n%use 1\ntorch.zeros(2)\n"
    result = run(program, input=text + "if 1:\n  'last'")
    assert (result.stdout, result.stderr) == ("3\ntensor([0., 0.])\n'last'\n", "")


@pytest.mark.parametrize("mistake", ["1 / 0\n2", "%use 9\n2", "2\n(1,"])
def test_piped_input_goes_on_after_an_error_and_then_fails(pyplex, mistake):
    assert pyplex("python", input=mistake, status=1).stdout == "2\n"


def test_a_piped_statement_may_read_the_next_line(run, program):
    text = "input()\nfirst\n%use 1\ninput()\nsecond\n'''a\n \nb'''\n"
    assert run(program, input=text).stdout == "'first'\n'second'\n'a\\n \\nb'\n"


def test_multipys_options(run, program, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/found.py").write_text("word = 'here'")
    (tmp_path / "script.py").write_text("import found; print(found.word); raise SystemExit(3)")
    result = run(program, "--python_path", "~/extra", "--pyscript=~/script.py", status=3)
    assert result.stdout == "here\n"
    assert "absent.py" in run(program, "--pyscript", "absent.py", status=2).stderr
    assert "--python_path" in run(program, "--help").stdout
