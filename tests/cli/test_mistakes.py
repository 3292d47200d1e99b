import pytest

MINE = "connector: {package: mine}"
MISTAKES = {
    "missing file": ({}, ["hagrid.yml"]),
    "bad YAML": ({"hagrid.yml": "connector: [oops"}, ["hagrid.yml", "line 1"]),
    "unknown key": ({"hagrid.yml": "conector: {}"}, ["conector"]),
    "no connector": ({"hagrid.yml": ""}, ["names no connector"]),
    "unknown package": ({"hagrid.yml": MINE}, ["No module named 'mine'"]),
    "raises on import": ({"hagrid.yml": MINE, "mine.py": "\n1 / 0"}, ["ZeroDivisionError", "mine.py, line 2"]),
    "exits on import": ({"hagrid.yml": MINE, "mine.py": "raise SystemExit(0)"}, ["exit(0)", "mine.py, line 1"]),
    "syntax error": ({"hagrid.yml": MINE, "mine.py": "def ("}, ["SyntaxError", "mine.py, line 1"]),
    "markup and escapes": (
        {"hagrid.yml": MINE, "mine.py": r"raise ValueError('[/red] \x1b[2J')"},
        [r"[/red] \x1b[2J"],
    ),
}


@pytest.mark.parametrize(("files", "expected"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_a_message_and_exit_code_2(cli, files, expected):
    for name, text in files.items():
        cli.write(name, text)
    result = cli.run("run")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("error: ")
    assert "Traceback" not in result.stderr
    for text in expected:
        assert text in result.stderr


@pytest.mark.parametrize("arguments", [["run", "a.yml", "\x1b]0;title\x07"], ["run", "--\x1b]0;title\x07"]])
def test_a_wrong_argument_is_not_echoed_as_an_escape(cli, arguments):
    code, drawn = cli.run_on_terminal(*arguments)
    assert code == 2
    assert "\x1b]" not in drawn
