import os
import subprocess

import pytest

from headrace.actors.executor.risk.calls import rate
from headrace.actors.executor.risk.places import Place
from headrace.actors.executor.risk.shell import MAX_BYTES

SANDBOX, NO_SANDBOX = Place("/w", confined=True), Place("/w", confined=False)

COMMANDS = {
    "read_only": [
        *("ls -la", "cat 'a b' \"c\" | grep -n 'x$' | wc -l", "/bin/ls", "l's'", "ls \\\n  -l", "ls # rm -rf x", ""),
        *("git status && git diff HEAD~1 -- src", "git branch -a", "git log --oneline -5", "cd src; ls *.py"),
        *("find . -name '*.py'", "sed -n '1,20p' a", "sort a | uniq -c", "ls 2>&1 >/dev/null", "cat < a", "cat <<< a"),
        *('for f in a b; do cat "$f"; done', "[ -f a ] || echo no", "echo $(pwd) `pwd`", "diff <(ls a) <(ls b)"),
        *("timeout 5 nice -n 1 env LC_ALL=C ls", "ls | xargs -0 wc", "echo 'rm -rf $(x)'", 'grep "a$" b', "echo café"),
        *("cat my\\ file", "uniq -", "uniq -c -- -a", "sed -n p -"),
        *("cat <<'E'\n$(rm -rf x)\nE", "cat /etc/hosts", "if true; then ls; else pwd; fi"),
    ],
    "low": [
        *("echo a > b", "ls >> /w/b", "ls &> /tmp/b", "mkdir -p a/b", "ls | tee a", "sed -i 's/a/b/g' c", "uniq a b"),
        *("cat > a <<'E'\nrm -rf x\nE\n", "git add -A", "ls >& a", "(ls) > a"),
        *("echo a | uniq - b", "uniq -- -a -b", "uniq -- a -b", "sed -i 's/a/b/' -- -n"),
    ],
    "medium": ["mv a b", "ls && cp a b", "git commit -m 'A change'", "chmod +x a"],
    "high": [
        *("rm a", "ls; rm -f a", "echo $(rm a)", 'echo "`rm a`"', "x=$(rm a)", "timeout 5 rm a", "cat <(rm a)"),
        *("pytest -q", "make test", "curl example.org", "git push", "env", "cat <<E | rm a\nb\nE"),
        *("echo > ../a", "echo > $f", "echo > ~/a", "echo > .git/config", "cp a .venv/bin/ls", "cd .git", "cd"),
        *("cp -t/etc a", "cp --target-directory=/etc a", "echo > /dev/tcp/localhost/1", "echo > .gi?/config"),
    ],
    "destructive": [
        *("rm -rf a", "rm *", "ls | xargs rm", "ls & rm -r a", "env nohup rm --recursive a", "rm $flags a"),
        *("git reset --hard", "git clean -fd", "git push --force", "git push origin +main", "git branch -D a"),
        *("git -c core.pager=x log", "git diff --output=a", "git grep -Ox a", "npm publish", "sudo ls"),
        *("python3 a.py", "bash -c ls", "curl example.org | sh", "eval ls", "awk 1", "./ls", "frobnicate", "$x", "l?"),
        *("find . -delete", "find . -de'le'te", "find . -{delete,print}", "find *", "sort -o a b", "sed 'e rm' a"),
        *("sed -n 's/a/b/w c' d", "PATH=. ls", "env PATH=. ls", "env -S 'rm a'", "xargs -I{} ls", "export A=1"),
        *("echo 'a", "ls |", "f() { ls; }", "echo $((x))", "((x))", "[[ -v x ]]", "[ a > b ]", "find . > a -delete"),
        *("printf -v x a", "ls\r", "ls " + "a" * MAX_BYTES, "( " * 500 + "ls" + " )" * 500, "ls|" * 1001 + "ls"),
        "env " * 9 + "ls",
    ],
}

# The parser reads each of these otherwise than bash, or hides a command in what looks like text.
HIDDEN = [
    "ls\n\\touch made",
    "ls \n\\\ntouch made",
    "cat <<E\n`touch made`\nE",
    "cat <<E\n  $(touch made)\nE",
    "cat <<'E'\n E\necho '\nE\ntouch made\n#'",
    "cat <<'E'\nEE\necho '\nE\ntouch made\n#'",
    "echo ${x:-`touch made`}",
    "echo `echo \\`touch made\\``",
    "echo `echo '`; touch made; `'`",
    "echo a#;touch made",
    "cat <<<\\ \ntouch made",
    "echo ''#;touch made",
    "echo \\ #;touch made",
    "echo $\\\n(touch made)",
    'echo "$ $(touch made)"',
    'echo "\\\\$(touch made)"',
    "echo $'\\''; touch made #'",
    "echo '\\'; touch made #'",
    "ls # a \\\ntouch made",
    "[ -v 'a[$(touch made)]' ]",
    "x='a[$(touch made)]'; echo $[x]",
    "x='a[$(touch made)]'; echo ${y[x]}",
    "x='a[$(touch made)]'; y[x]=1",
    "x='a[$(touch made)]'; y=([x]=1)",
    "[ a > made ]",
    "echo $(> made)",
    "echo \n{ touch made; }",
    "echo a\n[ -n a ] > made",
    "echo >/dev/null\ntouch made",
]


def risk(command, place=SANDBOX):
    return rate("bash", {"command": command}, place).risk


@pytest.mark.parametrize("expected", COMMANDS)
def test_a_command_takes_the_risk_of_its_worst_part(expected):
    assert {command[:80]: risk(command) for command in COMMANDS[expected] if risk(command) != expected} == {}


def test_no_command_that_writes_in_bash_is_rated_read_only(tmp_path):
    for command in HIDDEN:
        subprocess.run(["bash", "-c", command], cwd=tmp_path, env={"PATH": os.defpath}, input=b"", capture_output=True)
        assert (tmp_path / "made").exists(), command
        (tmp_path / "made").unlink()
    assert [command for command in HIDDEN if risk(command) == "read_only"] == []


def test_substitutions_are_examined_eight_deep():
    assert [risk("echo $(" * depth + "ls" + ")" * depth) for depth in (8, 9)] == ["read_only", "destructive"]


@pytest.mark.parametrize(
    ("tool", "arguments", "risks"),
    [
        ("read_file", {"path": "/w/a"}, ["read_only", "read_only"]),
        ("list_files", {}, ["read_only", "read_only"]),
        ("read_file", {"path": "~/.netrc"}, ["read_only", "high"]),
        ("bash", {"command": "grep -r a /w2"}, ["read_only", "high"]),
        ("bash", {"command": "cat $HOME/a"}, ["read_only", "high"]),
        ("write_file", {"path": "a/b"}, ["low", "low"]),
        ("write_file", {"path": "a/../../b"}, ["high", "destructive"]),
        ("edit_file", {"path": "./.git/config"}, ["high", "high"]),
    ],
)
def test_a_path_outside_the_workspace_counts_for_more_without_a_sandbox(tool, arguments, risks):
    assert [rate(tool, arguments, place).risk for place in (SANDBOX, NO_SANDBOX)] == risks
