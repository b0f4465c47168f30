"""Run fraudgate and its peers side by side, measured from outside.

    python -m benchmarks.streaming [--ieee ieee.csv]
    python -m benchmarks.streaming --measures throughput --workloads boosting --repeats 1

Needs about 10 GB of temporary disk. Latency, adoption and memory use the first workload.
"""

import argparse
import json
import platform
import re
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks.streaming import contenders, draining, pacing, report, workloads
from fraudgate_stream.demo.redis_server import RedisServer
from testbed.kafka import KAFKA_VERSION, KafkaBroker

MEASURES = ("throughput", "latency", "adoption", "memory")
LIMITS = ("faust", "copy")  # these only mark the two ends of the scale, so one workload will do
PACED = ("fraudgate", "quix", "bytewax", "loop")
LEAST_EVENTS = 600  # in a repeat, so that its p99 rests on several
BROKER = {"log.segment.delete.delay.ms": 0}


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--measures", nargs="+", choices=MEASURES, default=MEASURES)
    add("--workloads", nargs="+", choices=workloads.TITLES)
    add("--contenders", nargs="+", choices=contenders.TITLES, default=list(contenders.TITLES))
    add("--repeats", type=int, default=3)
    add("--seconds", type=float, default=2.5, help="the length of one repeat")
    add("--events", type=int, default=2_000_000, help="the backlog; a quarter for long events")
    add("--rates", nargs="+", type=int, default=[100, 5000], help="events/s, for latency")
    add("--adoption-rate", type=int, default=20_000)
    add("--memory-events", type=int, default=10_000_000)
    add("--ieee", type=Path, help="the IEEE-CIS transactions as CSV")
    add("--ieee-model", type=Path, help="what `fraudgate train` made from it, to skip training")
    add("--out", type=Path, default=Path("build/bench.json"), help="the chart goes beside it")
    options = parser.parse_args()
    if options.workloads is None:
        options.workloads = [name for name in workloads.TITLES if options.ieee or name != "ieee"]
    if "ieee" in options.workloads and not options.ieee:
        parser.error("the ieee workload needs --ieee")
    return options


def say(text):
    print(text, file=sys.stderr, flush=True)


def machine():
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    return (
        f"{named[1] if named else platform.processor()}, {psutil.cpu_count()} logical cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, {platform.system()}, "
        f"Python {platform.python_version()}, Apache Kafka {KAFKA_VERSION} on the same machine"
    )


def measure_throughput(arena, workload, names, options):
    events = options.events // (4 if workload.name in ("ieee", "nested") else 1)
    runs, partitions = {name: [] for name in names}, draining.PARTITIONS
    if workload.profiles:  # the peers' state needs its payments in order
        events, partitions = len(workload.rows), 1
    with arena.input_topic(partitions, workload.events(events)) as topic:
        # Contenders take turns, so that a slow spell of the machine does not fall on one of them.
        for repeat in range(options.repeats):
            for name in names:
                with arena.run(name, workload, topic, partitions) as run:
                    figures = draining.throughput(run, events, options.seconds)
                    if repeat == 0 and name != "copy":
                        figures["decisions_checked"] = draining.check_output(run, workload)
                runs[name].append(figures)
                say(f"{workload.name}, {name}: {figures['per_cpu_second']:,.0f} per CPU-second")
    return runs


def measure_latency(arena, workload, options):
    pacing.warm_up_broker(arena, workload)
    figures = {}
    for rate in options.rates:
        repeats = {name: [] for name in options.contenders if name in PACED}
        for _ in range(options.repeats):
            for name, delays in repeats.items():
                seconds = max(options.seconds, LEAST_EVENTS / rate)
                delays.append(pacing.paced(arena, name, workload, rate, seconds))
        figures[rate] = {name: pacing.latency(delays) for name, delays in repeats.items()}
        say(f"{rate:,} events/s: {figures[rate]}")
    return figures


def measure(arena, options, results):
    for number, name in enumerate(options.workloads):
        say(f"Preparing {name}")
        if name == "ieee":
            workload = workloads.ieee(options.ieee, arena.folder, options.ieee_model)
        elif name == "profiles":
            workload = workloads.with_profiles(options.events // 2, arena.folder)
        else:
            workload = workloads.simulated(name, arena.folder)
        if "throughput" in options.measures:
            has_limits = number == 0 and not workload.profiles
            names = [each for each in options.contenders if has_limits or each not in LIMITS]
            results["throughput"][name] = measure_throughput(arena, workload, names, options)
        if number == 0:
            measure_the_rest(arena, workload, options, results)
        if "throughput" not in options.measures:
            break


def measure_the_rest(arena, workload, options, results):
    if "latency" in options.measures:
        results["latency"] = measure_latency(arena, workload, options)
    if "adoption" in options.measures:
        say("Publishing thresholds under load")
        with (
            arena.input_topic(pacing.PARTITIONS) as topic,
            arena.run("fraudgate", workload, topic, pacing.PARTITIONS) as run,
        ):
            results["adoption"] = pacing.adoption(run, workload, options.adoption_rate, 200)
    if "memory" in options.measures:
        say(f"Draining {options.memory_events:,} events")
        with (
            arena.input_topic(draining.PARTITIONS, workload.events(options.memory_events)) as topic,
            arena.run("fraudgate", workload, topic, draining.PARTITIONS) as run,
        ):
            results["memory"] = draining.memory_profile(run, options.memory_events)


def main():
    options = parse_options()
    results = {"format": 1, "machine": machine(), "peers": contenders.install_peers()}
    results |= {"throughput": {}, "latency": {}}
    with (
        tempfile.TemporaryDirectory() as folder,
        KafkaBroker(Path(folder) / "kafka", BROKER, quick_start=False) as kafka,
        RedisServer(Path(folder) / "redis") as redis,
    ):
        try:
            measure(contenders.Arena(Path(folder), kafka.address, redis.url), options, results)
        finally:  # an interrupted run keeps what it has measured
            print(report.tables(results))
            options.out.parent.mkdir(parents=True, exist_ok=True)
            options.out.write_text(json.dumps(results, indent=2) + "\n")
            options.out.with_suffix(".svg").write_text(report.chart(results))
            say(f"Wrote {options.out} and {options.out.with_suffix('.svg')}")


main()
