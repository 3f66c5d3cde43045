"""References in shell commands, tried against the first `bash` on PATH."""

import os
import random
import re
import subprocess

import pytest

from dage_nb.flow.shell import UnsafeReference, compile_command, variable_name

HOSTILE = [
    "$(touch canary)",
    "`touch canary`",
    "a[$(touch canary)]",
    "'; touch canary; '",
    '"; touch canary; "',
    "x\nEOF\n__dage_end0_\ntouch canary\n#",
    "-v a[$(>canary)] -o x",
    "-va[$(>canary)]",
    "($(touch canary))",
    ") ; touch canary ; ( }",
    "  two  spaces\t* ${HOME} \\n %s é \\",
    "",
]
EVERYTHING = 'it\'s "$(touch canary)"  `touch canary` \\ *'


def compiled(command):
    """Compile a command in which § is hole 0 and ¶ is hole 1."""
    return compile_command([{"§": 0, "¶": 1}.get(p, p) for p in re.split("([§¶])", command)])


@pytest.fixture
def bash(tmp_path):
    """Run source with a value in the holes, and check that the value made no file."""

    def run(source, value):
        variables = {variable_name(0): value, variable_name(1): "other"}
        done = subprocess.run(
            ["bash", "-c", source],
            env={"PATH": os.environ["PATH"], **variables},
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert not (tmp_path / "canary").exists(), (source, value)
        return done.stdout

    return run


def skip_if_bash_misreads(bash, command, printed):
    """Each version has faults of its own, such as `case` within `$(…)` in 3.2."""
    if bash(command.replace("§", "%").replace("¶", "other"), "") != printed.replace("§", "%"):
        pytest.skip("this bash misreads the command even without references")


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ('x=§; printf %s "$x"', "§"),
        ("printf %s 'a§b¶' \"§\"", "a§bother§"),
        ("printf %s $'\\t§\\'\\\\§\\n'", "\t§'\\§\n"),
        ("printf %s \"\\§\" '\\§' $'\\§' \"\\\\§\"", "\\§" * 4),
        ('x=\\§; printf %s "$x"', "§"),
        ('x=$§$\\§; printf %s "$x" "$§" \'$§\' "\\$§"', "$§" * 5),
        ('[ "$$§" = $$"§" ] && echo same', "same\n"),
        ('x=1; printf %s "$x§" $"§"', "1§§"),
        ("# it's §\nprintf %s \"§\" a#'§' # \"", "§a#§"),
        ("cat <<EOF\n'§' \"§\" \\§ $§ $((1+1))\nEOF", "'§' \"§\" \\§ $§ 2\n"),
        ("cat <<-EOF\n\t§\n\tEOF\nprintf %s '§'", "§\n§"),
        ("cat <<'EOF'\n$HOME `a` \\$ \\\\ \\§ \\a $§\\\nEOF", "$HOME `a` \\$ \\\\ \\§ \\a $§\\\n"),
        ("cat <<\\A; cat <<B; cat <<-'C D'\n$1§\nA\n$1§\nB\n\t$1§\n\tC D", "$1§\n§\n$1§\n"),
        ("cat <<''\n§\n\nprintf %s '§'", "§\n§"),
        ("cat <<'E'\n__dage_end0_\n§\nE", "__dage_end0_\n§\n"),
        ("cat <<E\na\\\nE\n'§'\nE", "aE\n'§'\n"),
        ("cat <<E\nit's\nE\nprintf %s '§'", "it's\n§"),
        ("cat <<${x}\n${x}\nprintf %s '§'", "§"),
        ("cat <<< '§'", "§\n"),
        ("echo $((1 << 2))\nprintf %s '§'", "4\n§"),
        ("printf %s \"$(case a in (b) ;; (a|esac) printf %s '§';; esac)'§'\"", "§'§'"),
        ("printf %s \"`printf %s \\\"'§'\\\" '§'`\"", "'§'§"),
        ('printf %s ${x:-\'§\'} "${x:-\'§\'}" "${x:-"§"}"', "§'§'§"),
        ("x='§'tail; printf %s \"${x#'§'}\"", "tail"),
        ('a=(\'§\' # it\'s\n [3]="§"); printf %s "${a[@]}"', "§§"),
        ("declare -a a=('§'); printf %s \"${a[@]}\"", "§"),
        ('f() { local x=§; printf %s "$x"; }; f', "§"),
        ("[[ '§' =~ ^(#|'§')$ ]] && printf %s '§'", "§"),
        ("[ § = '§' ] && test -n § && echo same", "same\n"),
        ("read -r -p § x <<< '§'; printf %s \"$x\"", "§"),
        ("printf -v x %s '§'; printf %s \"$x\"", "§"),
        ("bash -c 'printf %s \"$1\"' bash '§'", "§"),
        ("echo eval let bash -c '§'", "eval let bash -c §\n"),
        ("cat <<'E'\\\n -\n§\nE", "§\n"),
        ("cat <<E\n${x:-$'§'} $(printf %s \"${x:-$'§'}\")\nE", "$'§' §\n"),
        ("printf %s \"$(cat <<'E'\n§\nE)\" '§'", "§§"),
    ],
)
def test_a_reference_expands_to_its_value(bash, command, printed):
    script = compiled(command)
    skip_if_bash_misreads(bash, command, printed)
    assert bash(script.text, EVERYTHING) == printed.replace("§", EVERYTHING)
    assert script.text.count("\n") == command.count("\n")
    assert not script.integers


def test_a_bare_reference_is_split_like_a_variable(bash):
    assert bash(compiled("printf '<%s>' §").text, "a  b") == "<a><b>"


def test_a_command_without_references_is_left_alone():
    command = "eval $x <<'E'\n$(("
    assert compile_command([command]) == (command, frozenset())


ARITHMETIC = [
    "echo $((§ + 1))",
    'echo "$(( (1) + ${x:-§} ))"',
    "echo $[§]",
    "((x = §))",
    "if ((§)); then :; fi",
    "for ((i = §; i < 0; i++)); do :; done",
    "let x=§",
    "x=1 command let 'x = §'",
    "declare -i x=§",
    "f() { x=§; }; typeset -ri y; declare -i x; f",
    "declare -i x; x+=§",
    "declare -i x; for x in §; do :; done",
    "declare -i x; : ${x:=§}",
    "declare -ai x=(§)",
    "OPTIND=§",
    "[[ § -eq 1 ]]",
    "[[ a && ( 1 -lt '§' ) ]]",
    "[[ !(§ -gt 1) ]]",
    "function f { [[ § -ge 1 ]]; }; f",
    "a[§]=1",
    "a[1 + §]+=1",
    "a[b[0]+§]=1",
    "a=([§]=1)",
    "declare a[§]=1",
    "a=(1); echo ${a[§]} ${#a[§]}",
    "a=(1); unset 'a[§]'",
    "read 'a[§]' <<< 1",
    "x=abc; echo ${x:§}",
    'x=abc; echo "${x:0:§}"',
    "set a; echo ${@:§}",
    "echo >&§",
    "cat <<E\n$((§))\nE",
    "echo `echo $((§))`",
    "case a in a) let §;; esac",
]


@pytest.mark.parametrize("command", ARITHMETIC)
def test_a_reference_in_arithmetic_must_be_an_integer(command):
    assert compiled(f"echo ¶; {command}\necho ¶").integers == {0}


def test_an_integer_works_in_arithmetic(bash):
    script = compiled("x=abcd; a=(p q r); let 'y = §'; echo $((§*3)) ${x:§} ${x:0:§} ${a[§]} $y")
    assert bash(script.text, "2") == "6 cd ab r 2\n"


@pytest.mark.parametrize(
    ("command", "fix"),
    [
        ("eval echo §", "env:"),
        ("x=1 builtin 'eval' \"${y:-§}\"", "env:"),
        ("if ! >/dev/null e\\val '§'; then :; fi", "env:"),
        ("echo `time -p eval §`", "env:"),
        ("trap 'rm §' EXIT", "env:"),
        ("alias a='echo §'", "env:"),
        ("mapfile -C § a", "env:"),
        ("bash -c 'echo §'", "positional"),
        ('/bin/sh -ec "echo §"', "positional"),
        ("bash -euo pipefail -c -- §", "positional"),
        ("find . -exec sh -c 'echo §' \\;", "positional"),
        ('"$SHELL" -c §', "positional"),
        ("docker run bash bash -c 'cp § /bin/sh'", "positional"),
        ("bash <<'E'\necho §\nE", "positional"),
        ("sudo sh -s a <<< §", "positional"),
        ("cat <<§\na", "fixed word"),
        ("cat <<-'a§'\na", "fixed word"),
        ("[[ -v § ]]", "name"),
        ("[ ! -v '§' ]", "name"),
        ("test ¶ §", "operator"),
        ("[ ${x:=§} ]", "double quotes"),
        ("printf -v § a", "name"),
        ("printf -va§ a", "name"),
        ("printf -§ a", "--"),
        ("wait -n -p §", "name"),
        ("read -r a §", "name"),
        ("read -a §", "name"),
        ("read -p§ a", "space"),
        ("unset §", "name"),
        ("declare §", "name"),
        ("local a§=1", "name"),
        ("export §=1", "name"),
        ("declare -n a=§", "name"),
        ("declare -n a; a=§", "name"),
        ("echo ${§}", "name"),
        ("echo ${!§}", "name"),
        ("declare -a a=§", r"name=\("),
        ("declare -a a='(§)'", r"name=\("),
        ("declare -a a=(x)§", r"name=\("),
        ("a=(); declare a=§", r"name=\("),
        ("PS4=§", "another variable"),
        ("((echo §) | cat)", "subshells"),
        ("echo \0 §", "NUL"),
    ],
)
def test_a_reference_that_would_be_evaluated_is_refused_with_the_fix(command, fix):
    with pytest.raises(UnsafeReference, match=fix) as refusal:
        compiled(command)
    assert refusal.value.hole == 0


@pytest.mark.parametrize(
    "command",
    [
        "[ § = 1 ]",
        "test ${x:-§}",
        "printf § a",
        "printf '§' a",
        "wait §",
        "read -t § x",
        "command declare x=§",
        "declare 'x'=§",
        "[ § -eq 1 ]",
    ],
)
def test_a_value_cannot_bring_an_option_or_a_name_to_a_builtin(bash, command):
    script = compiled(command)
    for value in [*HOSTILE, "1 a[$(>canary)]", "1 a[$(>canary)]=1", "-n -p a[$(>canary)]"]:
        bash(script.text, value)


class Generator:
    """Makes nested shell source, together with what it should print (§ for the value).

    What is printed never ends in a newline or the value, so `$(…)` strips nothing from it.
    """

    def __init__(self, seed):
        self.choose = random.Random(seed).choice
        self.heredocs = 0

    def word(self, depth):
        simple = [
            ('"§."', "§."),
            ("'§.'", "§."),
            ("$'\\'§\\t.'", "'§\t."),
            ('"\'§\' \\" \\§ $§."', "'§' \" \\§ $§."),
            ("'\"\\§ $(a) `#'", '"\\§ $(a) `#'),
            ("\\'a#\\\"'§'\\}", "'a#\"§}"),
        ]
        kind = self.choose(["quoted", "quoted", "default", "pair"]) if depth else None
        if kind == "quoted":
            source, printed = self.expansion(depth - 1)
            return f'"{source}"', printed
        if kind == "default":
            source, printed = self.word(depth - 1)
            return f"${{unset:-{source}}}", printed
        if kind == "pair":
            first, second = self.word(depth - 1), self.word(0)
            return first[0] + second[0], first[1] + second[1]
        return self.choose(simple)

    def expansion(self, depth):
        """Source for the inside of double quotes or of a here-document."""
        kind = self.choose(["dollar", "dollar", "backticks", "default"]) if depth else None
        if kind == "default":
            source, printed = self.expansion(depth - 1)
            return f"${{unset:-{source}}}", printed
        if kind is None:
            return self.choose([("§.", "§."), ("'§'", "'§'"), ("#§.", "#§.")])
        source, printed = self.command(depth - 1)
        if kind == "dollar":
            return f"$( {source}\n)", printed
        return "`" + re.sub(r"[\\`]", r"\\\g<0>", source) + "\n`", printed

    def command(self, depth):
        kind = self.choose(["word", "word", "wrapped", "heredoc", "quoted heredoc"])
        if not depth or kind == "word":
            source, printed = self.word(depth)
            form = self.choose(["printf %s @", 'v=@; printf %s "$v"', 'v=(@); printf %s "$v"'])
            return form.replace("@", source), printed
        if kind == "wrapped":
            source, printed = self.command(depth - 1)
            form = self.choose(
                [
                    "( @\n)",
                    "cat <( @\n)",
                    "case a in b) ;; a) @\n;; esac",
                    "case esac\nin (a|b) ;;\n*) @\nesac",
                    "# it's § \"(\n@",
                    "if [[ a < b && ! -z '§'. ]]; then @\nfi",
                    "for ((i = 1 << 1; i < 3; i++)); do @\ndone",
                    "f() { @\n}; f",
                ]
            )
            return form.replace("@", source), printed
        self.heredocs += 1
        end = f"E{self.heredocs}_"
        if kind == "heredoc":
            opening, (source, printed) = end, self.expansion(depth - 1)
        else:
            opening = self.choose([f"'{end}'", f'"{end}"', f"\\{end}"])
            source = printed = self.word(0)[0] + " $HOME \\\n."
        dash, tab = self.choose([("", ""), ("-", "\t")])
        return f"cat <<{dash}{opening}\n{tab}{source}\n{tab}{end}\nprintf .", printed + "\n."


@pytest.mark.parametrize("seed", range(150))
def test_a_value_stays_text_in_any_nesting(bash, seed):
    generator = Generator(seed)
    command, printed = generator.command(depth=1 + seed % 6)
    script = compiled(command)
    assert not script.integers
    assert script.text.count("\n") == command.count("\n")
    skip_if_bash_misreads(bash, command, printed)
    for value in (EVERYTHING, generator.choose(HOSTILE), generator.choose(HOSTILE)):
        assert bash(script.text, value) == printed.replace("§", value), command


@pytest.mark.parametrize("seed", range(50))
def test_arithmetic_and_eval_are_found_after_any_nesting(seed):
    generator = Generator(seed)
    command, _ = generator.command(depth=1 + seed % 6)
    command = command.replace("§", "¶")
    assert compiled(f"{command}\n{generator.choose(ARITHMETIC)}").integers == {0}
    with pytest.raises(UnsafeReference):
        compiled(f"{command}\neval §")


@pytest.mark.parametrize("opening", ["$(", '"$(a "${x:=', "$((", "${a[", "$(cat <<E\n"])
def test_nesting_past_the_limit_is_refused(opening):
    with pytest.raises(UnsafeReference, match="100 deep"):
        compiled(opening * 5000 + "§")


def test_nesting_at_the_limit_is_read():
    assert compiled('echo "$(' * 99 + "let §" + ')"' * 99).integers == {0}
