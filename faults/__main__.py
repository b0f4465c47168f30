"""`python -m faults --seed N [--short | --cluster | --profiles | --serve]`.

Fails if a promise breaks.
"""

import argparse
import dataclasses
import shutil
import signal
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from faults import checker, profile_run
from faults.injections import LONG_FAULTS
from faults.run import CLUSTER, FAULTS, FULL, SABOTAGED, SHORT, run_faults
from faults.serve_run import run_serve_faults
from fraudgate_stream.demo.programs import find_program
from testbed.cluster import KafkaCluster
from testbed.deployment import FRAUDGATE
from testbed.kafka import KafkaBroker, kafka_command
from testbed.network import Network, enter_private_network


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m faults")
    parser.add_argument("--seed", type=int, default=1)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--short", action="store_true", help="a few faults and less traffic")
    size.add_argument("--cluster", action="store_true", help="three brokers, Sentinel and S3")
    size.add_argument("--profiles", action="store_true", help="raw payments, held to predict")
    size.add_argument("--serve", action="store_true", help="payments over HTTP")
    parser.add_argument("--only", action="append", choices=FAULTS, metavar="FAULT")
    parser.add_argument("--sabotage", action="store_true", help="commit first, and hide lag")
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes")
    arguments = parser.parse_args()
    if arguments.serve and (arguments.only or arguments.sabotage):
        parser.error("--serve takes neither --only nor --sabotage")
    if arguments.profiles and (others := set(arguments.only or ()) - set(profile_run.PLAN.faults)):
        parser.error(f"{others.pop()!r} cannot go with --profiles")
    possible = CLUSTER.faults if arguments.cluster else [*FULL.faults, *LONG_FAULTS]
    if others := set(arguments.only or ()) - set(possible):
        relation = "cannot go with" if arguments.cluster else "needs"
        parser.error(f"{others.pop()!r} {relation} --cluster")
    return arguments


@contextmanager
def kafka_for(plan, folder):
    if plan.on_cluster:
        with Network() as network, KafkaCluster(folder, network=network) as cluster:
            yield cluster
    else:
        with KafkaBroker(folder) as broker:
            yield broker


def print_recoveries(outcome):
    print(f"\n{'Fault':36} {'Longest wait':>12} {'Limit':>6} {'Back to normal':>15}")
    for recovery in sorted(outcome.recoveries, key=lambda r: list(FAULTS).index(r.fault)):
        limit = f"{recovery.limit} s" if recovery.limit else ""
        print(
            f"{recovery.fault:36} {recovery.longest_wait:10.1f} s {limit:>6} "
            f"{recovery.seconds:13.1f} s{'  TOO SLOW' if recovery.is_late else ''}"
        )
    for process in outcome.system.supervisor.crashes:
        last_words = process.log().strip().rpartition("\n")[2][:200]
        print(f"{process.log_path.name} ended by itself ({process.returncode}): {last_words}")


def print_findings(counts, broken_promises):
    print()
    for name, count in counts.items():
        print(f"{name:36} {count:12,}")
    for name, count in broken_promises.items():
        print(f"BROKEN: {name}: {count:,}")


def figures(system, evidence):
    authors = [policy["author"] for policy in evidence.policies.values()]
    return {
        "transactions": evidence.sent,
        "aborted transactions": system.traffic.sent["aborted"],
        "labels": evidence.labels.height,
        "invalid messages": evidence.invalid.height,
        "offsets deleted unread, on purpose": len(system.lost_to_retention),
        "threshold changes acknowledged": len(evidence.acknowledged),
        "threshold changes refused": sum(operator.refused for operator in system.operators),
        "versions published by the worker": authors.count("recalibrate"),
        "versions named in decisions": evidence.decisions["policy_version"].n_unique(),
        "answers from status": evidence.statuses.height,
        "of which all was well": evidence.statuses["ok"].sum(),
        f"waits over {checker.UNREPORTED_SECONDS} s": (
            checker.waits(evidence)["seconds"] > checker.UNREPORTED_SECONDS
        ).sum(),
        "reports of possible repeats": len(evidence.reports_of_repeats),
        **checker.duplicates(evidence),
    }


def main():
    arguments, started = parse_arguments(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no server is left behind
    plan = CLUSTER if arguments.cluster else SHORT if arguments.short else FULL
    plan = profile_run.PLAN if arguments.profiles else plan
    if plan.on_cluster:
        # Nothing can be fetched from inside the private network.
        kafka_command()
        find_program("redis-server", "redis-server")
        find_program("minio", "minio-server")
        enter_private_network()
    plan = dataclasses.replace(plan, faults=arguments.only or plan.faults)
    program = SABOTAGED if arguments.sabotage else FRAUDGATE
    folder = Path(tempfile.mkdtemp(prefix="fraudgate-faults-"))

    def say(text):
        print(f"{time.monotonic() - started:4.0f} s  {text}", flush=True)

    say(f"seed {arguments.seed}, logs in {folder}")
    with kafka_for(plan, folder / "kafka") as kafka:
        if arguments.serve:
            outcome = run_serve_faults(folder, kafka, arguments.seed, on_fault=say)
        else:
            run = profile_run.run_profile_faults if arguments.profiles else run_faults
            outcome = run(folder, kafka, arguments.seed, plan, program, on_fault=say)
            print_recoveries(outcome)
    has_figures = arguments.profiles or arguments.serve
    counts = outcome.figures if has_figures else figures(outcome.system, outcome.evidence)
    print_findings(counts, outcome.broken_promises)
    if outcome.broken_promises:
        sys.exit(f"FAILED: a promise was broken; the logs and the data are in {folder}")
    if any(recovery.is_late for recovery in outcome.recoveries):
        sys.exit(f"FAILED: nothing was lost, but a wait was too long; the logs are in {folder}")
    say("passed: nothing was lost")
    if not arguments.keep:
        shutil.rmtree(folder)


main()
