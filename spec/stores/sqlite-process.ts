// Another process on a SQLite file. It holds a claim until it is killed, writes a run, or prints the runs that are due.
import { readFileSync } from "node:fs";
import { sqliteStore } from "flow-nodes/sqlite";

const [file = "", task, name = ""] = process.argv.slice(2);
const store = sqliteStore(file);
const state = { status: "running", flow: "orders", wakeAt: undefined, messagesSeen: 0 } as const;

if (task === "due") {
  console.log(await store.due("orders", 0, 5));
  if (name === "closes") await store.close();
} else if (task === "idle") {
  await store.list();
  readFileSync(file);
  console.log("idle");
  process.stdin.resume();
} else {
  const claim = await store.claim(name);
  await claim.append("0", { state });
  if (task === "hold") {
    console.log("holding");
    setInterval(() => claim, 1000);
  } else for (let entry = 1; entry < 600; entry++) await claim.append(String(entry).padEnd(8000), {});
}
