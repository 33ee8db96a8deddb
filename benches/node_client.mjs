// Measures the Node package: `rank`, `report`, and the loading of 1,000 and of 10,000 skills from a real NATS server.
// It needs the programs that `scripts/test` installs, and exits with 1 if a figure misses its goal.

import { readFileSync } from "node:fs";
import { setImmediate as nextTurn } from "node:timers/promises";
import { freePort, Rig, until } from "../clients/node/test/support.js";

const SIZES = [1000, 10_000];
const [ROUNDS, CALLS] = [7, 100_000];
const { record } = JSON.parse(readFileSync(new URL("../clients/vectors.json", import.meta.url), "utf8")).views;

/**
 * Prints the medians of the times in some rounds.
 * @param {string} what
 * @param {{clock: number, cpu: number}[]} rounds
 * @param {number} goal
 * @param {string} unit
 */
function show(what, rounds, goal, unit) {
  const median = (/** @type {"clock" | "cpu"} */ kind) =>
    rounds.map((round) => round[kind]).sort((a, b) => a - b)[rounds.length >> 1] ?? Number.NaN;
  const [clock, cpu] = [median("clock"), median("cpu")];
  console.log(`| ${what} | ${clock.toFixed(1)} ${unit} | ${cpu.toFixed(1)} ${unit} | ${goal} ${unit} |`);
  if (!(clock < goal)) process.exitCode = 1;
}

/**
 * The microseconds of one call. It pauses often, so that the sending of batches is counted too.
 * @param {(number: number) => unknown} call
 */
async function timeCalls(call) {
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++) {
    const [began, used] = [performance.now(), process.cpuUsage()];
    for (let number = 0; number < CALLS; number++) {
      call(number);
      if (number % 1000 === 0) await nextTurn();
    }
    const { user, system } = process.cpuUsage(used);
    rounds.push({ clock: ((performance.now() - began) * 1000) / CALLS, cpu: (user + system) / CALLS });
  }
  return rounds;
}

/**
 * @param {Rig} rig
 * @param {number} skills
 */
async function measure(rig, skills) {
  console.log(`| ${skills.toLocaleString("en")} skills | by the clock | CPU time | goal |`);
  const names = Array.from({ length: skills }, (_, number) => `server-${number % 50}/tool_${number}`);
  await rig.nats();
  const daemon = await rig.publisher();
  for (let first = 0; first < skills; first += 100) {
    const puts = names.slice(first, first + 100).map((skill, number) => {
      const status = ["faulty", "degraded"][number % 7] ?? "normal";
      return daemon.put(skill, status, { ...record, skill, status, routable: status !== "faulty" });
    });
    await Promise.all(puts);
  }

  // The first load of a process is what a user waits for. Later ones show how much of that is compiling.
  const first = [];
  const later = [];
  for (let round = 0; round < ROUNDS; round++) {
    const loading = rig.script(`const loads = [];
      for (let load = 0; load < 3; load++) {
        const [began, used] = [performance.now(), process.cpuUsage()];
        const health = await connect();
        const [clock, { user, system }] = [performance.now() - began, process.cpuUsage(used)];
        if (health.isLive() && health.skills().length === ${skills}) loads.push({ clock, cpu: (user + system) / 1000 });
        await health.close();
      }
      if (loads.length === 3) console.log(JSON.stringify(loads));`);
    const loads = JSON.parse(await until("a whole view", () => loading.output));
    first.push(loads[0]);
    later.push(loads[2]);
  }
  show("`connect` in a new process", first, 1000, "ms");
  show("its third `connect`", later, 1000, "ms");

  const health = await rig.client();
  const lists = Array.from({ length: skills / 10 }, (_, number) => names.slice(number * 10, number * 10 + 10));
  show("`rank` of ten", await timeCalls((number) => health.rank(lists[number % lists.length] ?? [])), 10, "µs");
  const details = { error: new Error("HTTP 503 from shop.example.com"), traceId: "4bf92f3577b34da6" };
  const report = (/** @type {number} */ number) =>
    health.report(names[number % 100] ?? "", number % 11 ? "ok" : "error", 50 + (number % 199), details);
  show("`report`", await timeCalls(report), 5, "µs");
}

for (const skills of SIZES) {
  const rig = new Rig(await freePort());
  try {
    await measure(rig, skills);
  } finally {
    await rig.stop();
  }
}
