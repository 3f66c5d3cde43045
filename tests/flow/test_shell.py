import subprocess

from dage_nb.flow.shell import compile_command, variable_name


def test_a_value_stays_text_in_either_quote():
    value = "it's $(echo run) `echo run`"
    script = compile_command(["printf %s '", 0, "' \"", 0, '"'])
    done = subprocess.run(
        ["bash", "-c", script.text], env={variable_name(0): value}, capture_output=True, text=True
    )
    assert done.stdout == value * 2
