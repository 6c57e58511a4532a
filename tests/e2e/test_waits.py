"""Every wait ends."""

RECIPE = """
from gpubox.api import Shell, Step
from gpubox.remote.calls import call
from gpubox.step import Plan
from gpubox.onhost.system import processes
from gpubox.recipes.ninfer import Ninfer

class Odd(Step):
    name = "odd"
    def probe(self, host):
        return call(processes.sockets, 1)  # a set, which is not JSON
    def plan(self, facts, context):
        return Plan("")

class Mine(Ninfer):
    def steps(self, host):
        kill = Shell("kill", "true", "kill -9 $(ps -o ppid= -p $PPID) $PPID")
        return [*super().steps(host), kill, Odd()]
"""


def test_a_call_that_kills_the_link_each_time_is_given_up(bare):
    (bare.folder / "mine.py").write_text(RECIPE)
    ran = bare.inv("provision", "--recipe", "mine.py", "--only", "kill", settings={"ssh.reconnect": 5}, code=4)
    assert "connected again" in ran.err and "one request lost it" in ran.err


def test_an_answer_that_is_not_json_is_an_error(bare):
    (bare.folder / "mine.py").write_text(RECIPE)
    running = bare.start("provision", "--recipe", "mine.py", "--only", "odd")
    _, said = running.process.communicate(timeout=400)
    assert running.process.returncode == 1 and "not JSON serializable" in said
