"""`reproduce --slurm`, against stand-ins for Slurm's commands. scripts/test_on_slurm.py uses the real ones."""

import json
import os
import signal
import subprocess

import pytest

from tests.experiments.fake_train import has_saved, wait_for_calls
from tf2rl_ports import BadInput, RunFailure, reproduce
from tf2rl_ports.cli.main import main
from tf2rl_ports.experiments import slurm

pytest.importorskip("submitit")

# Each notes its arguments. sbatch numbers the jobs from 1, and squeue shows the file "queue".
COMMANDS = {
    "sbatch": """if grep -q nowhere "$1"; then echo "sbatch: error: invalid partition specified" >&2; exit 1; fi
echo "Submitted batch job $(wc -l < "$0.calls")" """,
    "squeue": 'cat "$(dirname "$0")/queue"',
    "srun": "",
    "scancel": "",
    "scontrol": "",
}


class Closed(Exception):
    pass


class Cluster:
    """Nothing runs until a test starts it. `turns` act while the command waits; after them it is closed."""

    def __init__(self, tmp_path):
        self.bin, self.out = tmp_path / "bin", tmp_path / "it's $(a) 5%"
        self.turns = []
        self.bin.mkdir()
        self.show({})
        for name, body in COMMANDS.items():
            (self.bin / name).write_text(f'#!/bin/sh\necho "$@" >> "$0.calls"\n{body}\n')
            (self.bin / name).chmod(0o755)
            (self.bin / f"{name}.calls").touch()

    def sleep(self, seconds):
        if not self.turns:
            raise Closed
        self.turns.pop(0)()

    def calls(self, name):
        return (self.bin / f"{name}.calls").read_text().splitlines()

    def script(self, job):
        return self.out / "logs" / "slurm" / f"{job.partition('_')[0]}_submission.sh"

    def show(self, states):
        lines = [f"{job}|{state}|{self.script(job)}\n" for job, state in states.items()]
        (self.bin / "queue").write_text("".join(lines) + "1_3|RUNNING|/another/job.sh\n")

    def start(self, job):
        array, _, index = job.partition("_")
        ids = {"SLURM_JOB_ID": "99", "SLURM_ARRAY_JOB_ID": array, "SLURM_ARRAY_TASK_ID": index}
        return subprocess.Popen(["bash", self.script(job)], env={**os.environ, **ids, "PYTHONPATH": ""})

    def submit(self, **options):
        with pytest.raises(Closed):
            reproduce("dqn", **{"out": self.out, "slurm": {}, "seeds": 2, **options})


@pytest.fixture
def cluster(tmp_path, fake, undrawn, monkeypatch):
    cluster = Cluster(tmp_path)
    monkeypatch.setenv("PATH", f"{cluster.bin}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "time", cluster)
    return cluster


def test_one_array_gets_the_options_as_text(cluster):
    flags = ["--slurm=comment=$(a) #b\\", "--slurm=exclusive", "--slurm=cpus_per_task=2", "--jobs=2"]
    with pytest.raises(Closed):
        main(["reproduce", "dqn", f"--out={cluster.out}", *flags])
    lines = cluster.script("1").read_text().splitlines()
    expected = ["array=0-2%2", r"comment='$(a) #b\\'", "exclusive", "cpus-per-task=2", "signal=B:USR2@60"]
    assert {f"#SBATCH --{option}" for option in [*expected, "requeue"]} <= set(lines)
    assert not [line for line in lines if line.startswith("#SBATCH --time")]
    assert len(cluster.calls("sbatch")) == 1


def test_a_rerun_submits_only_what_is_not_queued_and_one_flag_cancels(cluster, capsys):
    cluster.submit(seeds=4)
    cluster.show({"1_0": "RUNNING", "1_1": "PENDING", "1_2": "NODE_FAIL"})
    cluster.submit(seeds=4)
    notes = sorted((cluster.out / "logs" / "slurm").glob("*.json"))
    assert [json.loads(note.read_text())["job"] for note in notes] == ["1_0", "1_1", "2_0", "2_1"]
    with pytest.raises(BadInput, match="seed0 is queued with other settings"):
        cluster.submit(steps=5)
    assert main(["reproduce", "ddpg", f"--out={cluster.out}", "--cancel"]) == 0
    assert main(["reproduce", "dqn", f"--out={cluster.out}", "--cancel"]) == 0
    assert [sorted(call.split()) for call in cluster.calls("scancel")] == [["1_0", "1_1"]]
    assert "Cancelled 2 jobs" in capsys.readouterr().out


def test_failed_tasks_are_named_with_their_causes_and_the_rest_reported(cluster, monkeypatch):
    monkeypatch.setenv("FATES", "crash finish")

    def run_two():
        assert [cluster.start(job).wait() for job in ("1_0", "1_1")] == [1, 0]
        cluster.show({"1_0": "FAILED", "1_2": "RUNNING"})

    cluster.turns, reports = [run_two, lambda: cluster.show({"1_2": "OUT_OF_MEMORY"})], []
    with pytest.raises(RunFailure, match=r"seed0: ZeroDivisionError\n.*seed2: .*as OUT_OF_MEMORY"):
        reproduce("dqn", out=cluster.out, slurm={}, on_report=lambda report, page: reports.append(report))
    assert [run.seed for run in reports[0].groups[0].runs] == [1]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("fate", "number", "requeued"),
    [("wait", signal.SIGUSR2, ["requeue 1_0"]), ("wait", signal.SIGTERM, []), ("stall", signal.SIGUSR2, [])],
)
def test_a_task_saves_and_is_requeued_at_its_time_limit_if_it_advanced(
    cluster, monkeypatch, fate, number, requeued
):
    monkeypatch.setenv("FATES", fate)
    cluster.submit()
    with cluster.start("1_0") as job:
        (folder,) = wait_for_calls(cluster.out, 1)
        job.send_signal(number)
    assert has_saved(folder)
    assert cluster.calls("scontrol") == requeued
    outcomes = [path.read_text() for path in cluster.out.rglob("*.outcome")]
    assert ["Raise --slurm time" in text for text in outcomes] == ([True] if fate == "stall" else [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partition": "nowhere"}, "Slurm refused the job: sbatch: error: invalid partition"),
        ({"comment": "a\ntouch b"}, "takes a long option"),
        ({"a b": 1}, "takes a long option"),
        ({"array": "0-9"}, "cannot take array"),
        ({"time": 5}, "SBATCH_TIMELIMIT would override"),
    ],
)
def test_bad_options_are_refused(cluster, monkeypatch, options, message):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "10")
    with pytest.raises(BadInput, match=message):
        reproduce("dqn", out=cluster.out, slurm=options)
    assert not list(cluster.out.rglob("*.pkl"))


def test_without_slurm_it_is_bad_input(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["reproduce", "dqn", f"--out={tmp_path / 'out'}", "--slurm", "time=5"]) == 2
    assert "sbatch" in capsys.readouterr().err and not (tmp_path / "out").exists()
