// Counts three times, and answers the guest's questions: node host.mjs
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

const sandform = spawn("sandform", ["attach", "counter"], { cwd: new URL(".", import.meta.url), stdio: ["pipe", "pipe", "inherit"] });
const lines = createInterface({ input: sandform.stdout })[Symbol.asyncIterator]();
const write = (line) => sandform.stdin.write(JSON.stringify(line) + "\n");

function answer(message) {
  return message?.ask === "step" ? { value: 1 } : { error: "the host does not know that" };
}

async function call(request) {
  write(request);
  for (;;) {
    const { value: text, done } = await lines.next();
    if (done) throw new Error("sandform has ended");
    const line = JSON.parse(text);
    if (line.type === "result") return line.value;
    if (line.type === "error") throw new Error(line.error);
    write({ type: "answer", ...answer(line.value) });
  }
}

for (let turn = 0; turn < 3; turn++) {
  console.log(await call({ type: "send", value: "count" }));
}
sandform.stdin.end();
