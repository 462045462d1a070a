"""Runs `reproduce --slurm`, and the two batch scripts of docs/clusters.md, through a pre-emption and a time limit.

scripts/slurm_cluster.sh python scripts/test_on_slurm.py [sweep] [apex] [mpi_pg] [interactive]

In the scripts, only the presets and the numbers of tasks are made smaller.
"""

import contextlib
import csv
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SMALLER = {
    "apex": {
        "--ntasks=16": "--ntasks=2",
        "apex/breakout_corrected --workers 16": "apex/cartpole --workers 2 $(cat $HOME/steps)",
    },
    "mpi_pg": {
        "--ntasks-per-node=16": "--ntasks-per-node=1",
        "mpi_pg/breakout_corrected": "mpi_pg/cartpole $(cat $HOME/steps)",
    },
}
FOLDERS = {"apex": "runs/apex", "mpi_pg": "runs/breakout"}
SIZES = """
import os
from tf2rl_ports.ports.apex.cluster.roles import Role, role_of
from tf2rl_ports.ports.mpi_pg import given_place
role = role_of(Role(), os.environ)
print("sizes", given_place().size, role.num_actors + 1 if role else 1)
"""
# While the file "slow" exists, the environment sleeps, so that a tiny run lasts until Slurm stops it.
SLOW_ENV = """
import os
import time

from gymnasium.envs.classic_control import CartPoleEnv


class Slow(CartPoleEnv):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps > 100 and os.path.exists("slow"):
            time.sleep(0.5)
        return super().step(action)
"""
SWEEP = [
    *(
        "tf2rl-ports",
        "reproduce",
        "dqn/cartpole_corrected",
        "--env=slow_env:Slow",
        "--steps=400",
        "--jobs=2",
    ),
    *("--seeds=2", "--first_seed=10", "--vary=dqn.n_step=[1, 3]", "--vary=dqn.learning_rate=[0.001, 0.01]"),
    *("-p", "dqn.execution='plain'", "dqn.hidden_units=[4]", "dqn.hot_start=50", "dqn.batch_size=4"),
    *("dqn.max_episode_steps=20", "dqn.num_eval_episodes=1", "dqn.periodic_eval_episodes=1"),
]
TEXT = """it's "$(text)" #1 \\n 5%"""


def slurm(command: str) -> str:
    return subprocess.run(shlex.split(command), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def wait_until(what: str, condition, seconds: float = 600) -> None:
    began = time.monotonic()
    while not condition():
        assert time.monotonic() - began < seconds, f"Waited in vain until {what}."
        time.sleep(0.5)
    print(f"  {what}, after {time.monotonic() - began:.0f} s", flush=True)


def read_record(run: Path) -> dict:
    return json.loads((run / "run.json").read_text()) if (run / "run.json").exists() else {}


def preempt(nodes: str) -> None:
    slurm(f"sbatch --partition=urgent {nodes} --exclusive --output=/dev/null --wrap 'sleep 2'")


def release(job: str) -> None:
    """Slurm holds a requeued job back for two minutes."""
    wait_until("it is queued again", lambda: set(slurm(f"squeue -h -j {job} -o %T").split()) == {"PENDING"})
    time.sleep(3)  # A job that starts in the second in which it was stopped has its credential revoked.
    slurm(f"scontrol update JobId={job} StartTime=now")


@contextlib.contextmanager
def stopped_on_error(process: subprocess.Popen):
    try:
        yield
    except BaseException:
        process.kill()
        raise


def check_sweep(home: Path) -> None:
    os.chdir(home)
    os.environ["TF_NUM_INTRAOP_THREADS"] = "1"
    Path("slow_env.py").write_text(SLOW_ENV)
    Path("slow").touch()
    out = home / "it's $(text) #1 5%x"
    options = ["--slurm=time=60", "--slurm=cpus-per-task=16", f"--slurm=comment={TEXT}"]
    command = [*SWEEP, f"--out={out}", *options]

    refused = subprocess.run([*command, "--slurm=partition=nowhere"], capture_output=True, text=True)
    assert refused.returncode == 2 and "invalid partition" in refused.stderr, refused
    with subprocess.Popen([*command, "--slurm=hold"]) as held, stopped_on_error(held):
        wait_until("a held array is queued", lambda: len(list(out.glob("logs/slurm/*.json"))) == 8)
        subprocess.run([*command, "--cancel"], check=True)
    assert held.returncode == 1 and not slurm("squeue -h")

    def running() -> dict[Path, str]:
        runs = [run for run in sorted(out.glob("*-seed*")) if read_record(run).get("agent_steps", 0) > 100]
        notes = {run: json.loads((out / f"logs/slurm/{run.name}.json").read_text()) for run in runs}
        return {run: note["job"] for run, note in notes.items()}

    with subprocess.Popen(command) as first, stopped_on_error(first):
        wait_until("two tasks train", lambda: len(running()) == 2)
        first.kill()
    (preempted, preempted_job), (limited, limited_job) = running().items()
    assert slurm(f"squeue -h -j {limited_job} -o %k") == TEXT
    assert len(slurm("squeue -h -t RUNNING").splitlines()) == 2
    with subprocess.Popen(command) as second, stopped_on_error(second):
        preempt(f"--nodelist={slurm(f'squeue -h -j {preempted_job} -o %N')}")
        # From a minute to two are left, so the warning follows soon.
        used = slurm(f"squeue -h -j {limited_job} -o %M").split(":")[0]
        slurm(f"scontrol update JobId={limited_job} TimeLimit={int(used) + 2}")
        stops = {}
        for cause, run in {"pre-empted": preempted, "at its time limit": limited}.items():
            wait_until(f"{cause}, it saves", lambda run=run: read_record(run)["status"] == "interrupted")
            stops[run] = read_record(run)["saved_steps"]
        Path("slow").unlink()
        wait_until("both are requeued", lambda: slurm(f"squeue -h -j {limited_job} -o %T") == "PENDING")
        slurm(f"scontrol update JobId={limited_job} TimeLimit=60")
        for job in (preempted_job, limited_job):
            subprocess.run(
                ["scontrol", "update", f"JobId={job}", "StartTime=now"]
            )  # It may be running by now.
    assert second.returncode == 0 and (out / "report.html").exists()
    for run, step in stops.items():
        assert f"Continuing from step {step:,}" in (out / f"logs/{run.name}.log").read_text()
    subprocess.run(command, check=True)
    assert len(list(out.glob("logs/slurm/*_submission.sh"))) == 2, "Only the held array and one more."

    subprocess.run([*SWEEP, "--out=local"], check=True)
    import tf2rl_ports

    runs = sorted(out.glob("*-seed*"))
    weights = [
        [b"".join(each.tobytes() for each in tf2rl_ports.load(run).model.get_weights()) for run in side]
        for side in (runs, [home / "local" / run.name for run in runs])
    ]
    different = [run.name for run, ours, theirs in zip(runs, *weights, strict=True) if ours != theirs]
    assert not different, different
    assert len(set(weights[0])) == 8, "Some runs are alike, so a mix-up could go unseen."
    print(f"  two runs continued from steps {list(stops.values())}; all 8 have the weights of the local grid")


def documented_script(port: str) -> str:
    blocks = re.findall(r"```sh\n(#!/bin/bash\n.*?)```", (ROOT / "docs/clusters.md").read_text(), re.DOTALL)
    (script,) = [block for block in blocks if f"--job-name={port}\n" in block]
    for large, small in SMALLER[port].items():
        assert large in script, large
        script = script.replace(large, small)
    return script


def check_port(port: str, home: Path) -> None:
    out, steps = home / FOLDERS[port], home / "steps"
    (home / "job.sh").write_text(documented_script(port))
    steps.write_text("--steps 100000000")

    def record() -> dict:
        return read_record(out)

    def submit() -> str:
        return slurm(f"sbatch --parsable --output={home}/job.log {home}/job.sh")

    def is_past(step: int) -> bool:
        assert slurm("squeue -h"), "The job has ended."
        return record().get("status") == "running" and record()["agent_steps"] > step

    def trains_past(step: int) -> None:
        wait_until(f"it trains past step {step + 500:,}", lambda: is_past(step + 500))

    def saves(cause: str) -> int:
        wait_until(f"{cause}, it stops", lambda: record()["status"] != "running", 60)
        assert (record()["status"], record()["saved_steps"]) == ("interrupted", record()["agent_steps"]), (
            record()
        )
        return record()["saved_steps"]

    job, stops = submit(), []
    trains_past(0)
    preempt("--nodes=2")
    stops.append(saves("pre-empted"))
    release(job)
    trains_past(stops[-1])
    slurm(f"scontrol update JobId={job} TimeLimit=5")
    stops.append(saves("near its time limit"))
    steps.write_text(f"--steps {stops[-1] + 500}")
    release(job)
    slurm(f"scontrol update JobId={job} TimeLimit=60")
    wait_until("it ends", lambda: not slurm("squeue -h"))
    assert set(re.findall(r"JobState=(\w+)", slurm(f"scontrol show job {job}"))) == {"COMPLETED"}
    assert record()["status"] == "finished" and record()["agent_steps"] >= stops[-1] + 500
    log = (home / "job.log").read_text()
    assert re.findall(r"Continuing from step ([\d,]+)", log) == [f"{step:,}" for step in stops]
    assert "Traceback" not in log
    with (out / "episodes.csv").open() as file:
        assert {row["worker"] for row in csv.DictReader(file)} == {"0", "1"}
    print(f"  it continued from steps {stops}, and finished at {record()['agent_steps']:,}")


def check_interactive(home: Path) -> None:
    (home / "sizes.py").write_text(SIZES)
    sizes = f"{sys.executable} {home}/sizes.py"
    typed = [
        sizes,
        f"srun --overlap -n2 {sizes} < /dev/null",
        f"srun --overlap -n2 sh -c '{sizes}; true' < /dev/null",
        f"sbatch --wait -n1 -o {home}/batch.log --wrap '{sizes}; true'",
        f"cat {home}/batch.log",
    ]
    shown = subprocess.run(
        ["script", "-qec", "srun --mpi=pmi2 -n3 --pty bash --norc", "/dev/null"],
        input="; ".join([*typed, "exit\n"]),
        stdout=subprocess.PIPE,
        text=True,
        timeout=600,
    ).stdout
    assert re.findall(r"sizes (\d) (\d)", shown) == [("1", "1"), *[("2", "2")] * 4, ("1", "1")], shown
    print("  one process when typed or under sbatch, and two under srun -n2")


def main() -> None:
    assert "ClusterName=private" in Path(os.environ["SLURM_CONF"]).read_text(), (
        "Use scripts/slurm_cluster.sh."
    )
    path = os.environ["PATH"]
    for name in sys.argv[1:] or ["sweep", *SMALLER, "interactive"]:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            home = Path(folder)
            (home / "tf2rl-ports").write_text(f'#!/bin/sh\nexec {sys.executable} -P -m tf2rl_ports "$@"\n')
            (home / "tf2rl-ports").chmod(0o755)
            os.environ.update(HOME=folder, PATH=f"{folder}:{path}", PYTHONPATH=str(ROOT))
            try:
                checks = {"sweep": check_sweep, "interactive": check_interactive}
                checks[name](home) if name in checks else check_port(name, home)
            except BaseException:
                subprocess.run(f"squeue; find {home} -name '*.log' -exec tail -v -n 30 {{}} +", shell=True)
                raise
            finally:
                os.chdir(ROOT)


if __name__ == "__main__":
    main()
