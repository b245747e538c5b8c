// A pipeline that tidies a question, consults two tools in parallel, and streams an answer. It uses the model
// in LLM_URL, or an offline stand-in. Run it with `npx tsx examples/pipeline.ts [question]`.
import { setTimeout as sleep } from "node:timers/promises";
import { fork, llm, merge, pipe, step, tool } from "flow-nodes/pipeline";

async function* standIn({ messages }: { messages: { content: string }[] }): AsyncGenerator<string> {
  for (const word of `Offline, I can only repeat: ${messages.at(-1)?.content ?? ""}`.split(/(?<= )/)) {
    yield await sleep(5, word);
  }
}

const tidy = step((s) => s.update({ input: s.input.trim() }), { name: "tidy" });
const guard = step((s) => (s.input === "" ? s.update({ output: "Ask me something.", done: true }) : s), {
  name: "guard",
});
const weather = tool("weather", () => sleep(20, "12°C and dry"));
const calendar = tool("calendar", () => sleep(10, "free after 3 pm"));
const brief = step((s) => s.update({ data: s.tools }).addMemory("user", s.input), { name: "brief" });

const answer = pipe(
  tidy,
  guard,
  fork(weather, calendar),
  merge(),
  brief,
  llm("It is {data.weather}, and I am {data.calendar}. {input}", { model: process.env.LLM_URL || standIn }),
);

const state = await answer.run(process.argv[2] ?? "  Shall I go for a run?  ", {
  trace: true,
  timeoutMs: 60_000,
  onChunk: (text) => process.stdout.write(text),
});
console.log(state.done ? state.output : `\nMemory: ${state.memory.map(({ role }) => role).join(", ")}`);
