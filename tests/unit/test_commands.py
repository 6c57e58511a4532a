from gpubox.onhost.runtime import commands


def test_a_script_can_open_its_own_output():
    result = commands.stream(["sh", "-ec", r"printf '1%%\r2%%\r' > /dev/stdout; printf 'b\377' > /dev/stderr"])
    assert result == (0, "1%\n2%\nb\ufffd")


def test_a_silent_command_is_ended():
    result = commands.stream(["sh", "-c", "echo begun; sleep 600"], silence=1)
    assert result.code and result.lines[-1] == "sh timed out: silent for 1 s"
