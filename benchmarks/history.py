"""History's size and speed beside VictoriaMetrics and InfluxDB, its flash, and its cost to the lane.

`size` needs `--csv`: a file of one row a second, with the time first and then a column for each sensor.
The peers are Debian's packages `victoria-metrics` and `influxdb`. One that is not installed is left out.
"""

import argparse
import asyncio
import csv
import itertools
import random
import shutil
import statistics
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import psutil
from rig import Plantgate, Program, machine, percentile, scratch, wait_until
from traffic import Wire, readings, sensor_packets, thin_out

from connectors.contract import Sample
from gateway.history.queries import open_history
from support.history_rig import START, HistoryRig
from support.mosquitto import Mosquitto
from support.programs import free_port

DAY = 86_400
MONTH = 30 * DAY
JITTER = 8
"""Milliseconds, at most, by which a sample misses its second."""


def seconds_of(rows, names):
    """For each row, its samples as (name, milliseconds from the start, value)."""
    chance = random.Random(1)
    for second, row in enumerate(rows):
        yield [
            (name, second * 1000 + chance.randint(0, JITTER), v) for name, v in zip(names, row, strict=True)
        ]


def random_walks(tags, seconds):
    chance, values = random.Random(2), [500.0] * tags
    steps = itertools.cycle([chance.gauss(0, 1) for _ in range(1_000_003)])
    for _ in range(seconds):
        values = [value + step for value, step in zip(values, steps, strict=False)]
        yield [round(value * 100) / 100 for value in values]


async def record(rig, seconds, every=1):
    """Returns the CPU time that history took."""
    spent, start = 0.0, rig.now
    for second in seconds:
        states = [rig.state(name) for name, _, _ in second]
        samples = [
            Sample(state.sample.tag, value, "good", (at := start + ms * every / 1000), at)
            for state, (_, ms, value) in zip(states, second, strict=True)
        ]
        before = time.process_time()
        rig.deliver(states, samples)
        await rig.wait(every)
        if rig.history.recorder.handover.intakes:
            await rig.history.work(append=False)
        spent += time.process_time() - before
    return spent


class Peer:
    """A time series database on loopback, fed with line protocol."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.http = httpx2.Client(base_url=f"http://127.0.0.1:{self.port}", timeout=300, trust_env=False)
        self.program = Program(self.command(), folder / "log")
        self.start = (int(time.time()) // DAY - 31) * DAY

    def __enter__(self):
        def answers():
            with suppress(httpx2.TransportError):
                return self.http.get("/ping").is_success

        with ExitStack() as stack:
            stack.enter_context(self.program)
            wait_until(answers)
            self.prepare()
            stack.pop_all()
        return self

    def __exit__(self, *_):
        self.http.close()
        self.program.__exit__()

    def prepare(self):
        pass

    def load(self, seconds):
        """Returns the CPU time that it took, until all was compacted."""
        before = self.program.cpu_seconds()
        lines = (
            f"m,tag={name} value={v!r} {self.start * 1000 + ms}" for each in seconds for name, ms, v in each
        )
        while batch := "\n".join(itertools.islice(lines, 10_000)):
            self.http.post("/write?db=plant&precision=ms", content=batch).raise_for_status()
        self.compact()
        return self.program.cpu_seconds() - before


class VictoriaMetrics(Peer):
    program_name = "victoria-metrics"

    def command(self):
        options = [f"-storageDataPath={self.folder}/data", "-retentionPeriod=12", "-search.disableCache"]
        return [self.program_name, f"-httpListenAddr=127.0.0.1:{self.port}", *options]

    def compact(self):
        for step in "force_flush", "force_merge":
            self.http.get(f"/internal/{step}").raise_for_status()
            time.sleep(5)

    def size(self):
        return sum(file.stat().st_size for file in self.folder.glob("data/data/**/*") if file.is_file())

    def month(self):
        query = {"query": 'rollup(m_value{tag="t0"}[1h])', "start": self.start, "end": self.start + MONTH}
        reply = self.http.get("/api/v1/query_range", params=query | {"step": "1h"})
        assert len(reply.json()["data"]["result"][0]["values"]) >= 700


class InfluxDB(Peer):
    program_name = "influxd"

    def command(self):
        (config := self.folder / "influxdb.conf").write_text(
            "reporting-enabled = false\nreporting-disabled = true\n"
            f'bind-address = "127.0.0.1:{free_port()}"\n'
            f'[meta]\ndir = "{self.folder}/meta"\n[monitor]\nstore-enabled = false\n'
            f'[data]\ndir = "{self.folder}/data"\nwal-dir = "{self.folder}/wal"\n'
            'cache-snapshot-write-cold-duration = "3s"\ncompact-full-write-cold-duration = "5s"\n'
            f'[http]\nbind-address = "127.0.0.1:{self.port}"\nlog-enabled = false\n'
        )
        return [self.program_name, "-config", config]

    def prepare(self):
        self.http.post("/query", params={"q": "CREATE DATABASE plant"}).raise_for_status()

    def compact(self):
        wait_until(lambda: not any(log.stat().st_size for log in self.folder.glob("wal/**/*.wal")), every=1)
        time.sleep(10)

    def size(self):
        return sum(file.stat().st_size for file in self.folder.glob("data/**/*.tsm"))

    def month(self):
        span = f"time >= {self.start}s AND time < {self.start + MONTH}s"
        figures = "min(value), max(value), mean(value)"
        query = f"SELECT {figures} FROM m WHERE \"tag\" = 't0' AND {span} GROUP BY time(1h)"
        reply = self.http.get("/query", params={"db": "plant", "q": query})
        assert len(reply.json()["results"][0]["series"][0]["values"]) == 720


def peers(options):
    return (
        []
        if options.alone
        else [each for each in (VictoriaMetrics, InfluxDB) if shutil.which(each.program_name)]
    )


async def size(options):
    if not options.csv:
        print("Size: left out, since there is no --csv")
        return
    lines = options.csv.read_text().splitlines()
    rows = [[float(cell) for cell in row[1:]] for row in csv.reader(lines[1:], csv.Sniffer().sniff(lines[0]))]
    for copies in 1, 50:
        # Each copy starts at another row, so that no store gains from their being alike.
        turned = [rows[copy * 100 :] + rows[: copy * 100] for copy in range(copies)]
        wide = [list(itertools.chain(*each)) for each in zip(*turned, strict=True)]
        names, count = [f"t{number}" for number in range(len(wide[0]))], len(wide) * len(wide[0])

        def show(who, size, cpu, tags=len(names), count=count):  # noqa: B008
            print(f"{tags} tags, {who}: {size / count:.2f} bytes a sample, {count / cpu:,.0f} per CPU-second")

        with scratch() as folder:
            rig = HistoryRig(folder, durable=True)
            await rig.write()
            cpu = await record(rig, seconds_of(wide, names))
            before = time.process_time()
            await rig.stop()
            show(
                "plantgate",
                sum(file.stat().st_size for file in folder.iterdir()),
                cpu + time.process_time() - before,
            )
            with open_history(folder) as history:
                kept = [each.value for each in history.replay(names[-1:], START, START + len(wide) - 0.5)]
            assert kept == [row[-1] for row in wide], "history gave back something else"
        for kind in peers(options):
            with scratch() as folder, kind(folder) as peer:
                cpu = peer.load(seconds_of(wide, names))
                show(kind.__name__, peer.size(), cpu)


async def month(options):
    """Thirty days of a tag at 1 Hz. Beside it are 255 slower ones, so that its shard is full."""

    async def timed(what, question):
        times, cpu = [], time.process_time()
        for _ in range(9):
            before = time.perf_counter()
            answer = question()
            await answer if answer else None
            times.append(time.perf_counter() - before)
        print(f"30 days, {what}: median {statistics.median(times) * 1000:.0f} ms", end="")
        print(f" ({(time.process_time() - cpu) / 9 * 1000:.0f} ms of CPU)" if "plantgate" in what else "")

    def data():
        others = seconds_of(random_walks(255, MONTH // 600), [f"t{number}" for number in range(1, 256)])
        fast = itertools.chain.from_iterable(seconds_of(random_walks(1, MONTH), ["t0"]))
        for step, slow in enumerate(others):
            yield [*itertools.islice(fast, 600), *((name, step * 600_000, v) for name, _, v in slow)]

    with scratch() as folder:
        rig = HistoryRig(folder, keep="31d")
        for minutes in data():
            states = [rig.state(name) for name, _, _ in minutes]
            at = [START + ms / 1000 for _, ms, _ in minutes]
            samples = zip(states, minutes, at, strict=True)
            rig.deliver(states, [Sample(s.sample.tag, v, "good", t, t) for s, (_, _, v), t in samples])
            await rig.wait(600)
        history, span = rig.history, (START + 0.5, rig.now)
        assert (await history.figures("t0", *span)).count == MONTH - 1
        await timed("plantgate, a chart of 2,000 points", lambda: history.trend("t0", *span, 2000))
        await timed("plantgate, its figures", lambda: history.figures("t0", *span))
        await timed("plantgate, the figures of each hour", lambda: history.steps("t0", START, rig.now, 3600))
        await timed("plantgate, those from the samples", lambda: history.steps("t0", *span, 3600))
        await rig.stop()
    for kind in peers(options):
        with scratch() as folder, kind(folder) as peer:
            peer.load(data())
            await timed(f"{kind.__name__}, the figures of each hour", peer.month)


async def flash(options):
    """On a clock moved by hand, with every commit synced, and while `keep` deletes as much as comes."""
    for tags in options.tags:
        names = [f"t{number}" for number in range(tags)]
        with scratch() as folder:
            rig = HistoryRig(folder, durable=True, keep="1h")
            await record(rig, seconds_of(random_walks(tags, 12), names), every=300)
            await record(rig, seconds_of(random_walks(tags, 4000), names))
            for what, rows in ("at 1 Hz", random_walks(tags, 7200)), ("idle", [()] * 7200):
                before = psutil.Process().io_counters().write_bytes
                await record(rig, seconds_of(rows, names if what != "idle" else []))
                written = psutil.Process().io_counters().write_bytes - before
                print(f"{tags:,} tags {what}: {written / 2e9:.4f} GB an hour")
            await rig.stop()


def flood(packets, warm_up, **sections):
    """Samples per CPU-second, and the peak of memory."""
    with scratch() as folder, Mosquitto(folder) as broker:
        program = Plantgate(folder, thin_out(broker.url) | sections).subscribed()
        with program, Wire(broker.port) as plant:
            plant.send(packets[:warm_up], None)
            wait_until(lambda: program.samples() >= warm_up, every=0.2)
            before = program.cpu_seconds()
            plant.send(packets[warm_up:], None)
            wait_until(lambda: program.samples() >= len(packets), every=0.2)
            time.sleep(0.5)
            cpu = program.cpu_seconds() - before
            assert not program.api.get("/api/status")["problems"]
            return (len(packets) - warm_up) / cpu, program.megabytes()


def lag_while_asked(packets):
    """How long the event loop takes to answer, at 20,000 samples a second, with heavy questions going on."""
    with scratch() as folder, Mosquitto(folder) as broker:
        program = Plantgate(folder, thin_out(broker.url)).subscribed()
        with program, Wire(broker.port) as plant:
            plant.send(packets[:-300_000], None)
            wait_until(lambda: program.samples() >= len(packets) - 300_000, every=0.2)
            sending = threading.Thread(target=plant.send, args=(packets[-300_000:], 20_000))

            def ask():
                while sending.is_alive():
                    program.api.get("/api/history", tag="plant/line1/*", since="1h")

            sending.start()
            (asking := threading.Thread(target=ask)).start()
            waits = []
            while sending.is_alive():
                before = time.perf_counter()
                program.samples()
                waits.append((time.perf_counter() - before) * 1000)
                time.sleep(0.02)
            asking.join()
    median, p99 = statistics.median(waits), percentile(waits, 0.99)
    print(f"Status during queries: median {median:.1f} ms, p99 {p99:.1f} ms")


async def lane(options):
    packets, rounds = sensor_packets(readings(options.count)), {"on": [], "off": []}
    for _ in range(options.rounds):
        rounds["off"].append(flood(packets, 100_000, history={"exclude": "*"}))
        rounds["on"].append(flood(packets, 100_000))
    speeds = {}
    for which, results in rounds.items():
        speeds[which], memory = map(statistics.median, zip(*results, strict=True))
        print(f"History {which}: {speeds[which]:,.0f} samples per CPU-second, {memory:.0f} MB")
    print(f"Recording costs {1 - speeds['on'] / speeds['off']:.1%} of the lane's speed")
    lag_while_asked(packets)


PARTS = {part.__name__: part for part in (size, month, flash, lane)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--csv", type=Path)
    parser.add_argument("--alone", action="store_true", help="without the peers")
    parser.add_argument("--tags", type=int, nargs="+", default=[20, 1000, 5000], help="for flash")
    parser.add_argument("--count", type=int, default=6_000_000, help="for lane")
    parser.add_argument("--rounds", type=int, default=3, help="for lane")
    given = parser.parse_args()
    print(machine())
    for name in given.parts:
        asyncio.run(PARTS[name](given))
