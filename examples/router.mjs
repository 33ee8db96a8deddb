// A router that follows skillwatch over NATS, and prints its ranking whenever that changes.
//
// node router.mjs nats://127.0.0.1:14222 search search_backup
//
// Across a leaf node, put `--domain NAME` before the URL. Outside this checkout, import from "skillwatch".

import { parseArgs } from "node:util";
import { connect } from "../clients/node/src/index.js";

const { values, positionals } = parseArgs({ options: { domain: { type: "string" } }, allowPositionals: true });
const [url, ...candidates] = positionals;
if (!url || !candidates.length) {
  console.error("usage: router.mjs [--domain NAME] NATS_URL[,NATS_URL...] SKILL...");
  process.exit(2);
}

const health = await connect(url, { domain: values.domain });
for (let shown = ""; ; await health.changed()) {
  // A real router does this for each request. It reads memory only.
  const ranked = JSON.stringify(health.rank(candidates.map((skill) => health.pick(skill, "example"))));
  if (ranked !== shown) console.log(ranked);
  shown = ranked;
}
