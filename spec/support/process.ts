import { spawn, type ChildProcessWithoutNullStreams } from "node:child_process";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));

export interface Exit {
  code: number | null;
  signal: NodeJS.Signals | null;
  stdout: string;
  stderr: string;
}

export interface Program {
  child: ChildProcessWithoutNullStreams;
  exit: Promise<Exit>;
  /** Resolves once standard output holds `text`, and rejects if the program ends first. */
  printed(text: string): Promise<void>;
}

/** Starts a TypeScript file, given by its path in the repository, with no model configured. */
export function startProgram(file: string, args: string[] = [], env: NodeJS.ProcessEnv = {}): Program {
  const compiled = file.replace(/^(.*)\.ts$/, "dist/programs/$1.js");
  const child = spawn(process.execPath, [compiled, ...args], {
    cwd: ROOT,
    env: { ...process.env, LLM_URL: undefined, FORCE_COLOR: undefined, ...env },
    timeout: 100_000,
    killSignal: "SIGKILL",
  });
  let stdout = "";
  let stderr = "";
  child.stdout.setEncoding("utf8").on("data", (text: string) => (stdout += text));
  child.stderr.setEncoding("utf8").on("data", (text: string) => (stderr += text));
  const exit = new Promise<Exit>((resolve, reject) => {
    child.on("error", reject).on("close", (code, signal) => resolve({ code, signal, stdout, stderr }));
  });
  const printed = (text: string): Promise<void> =>
    new Promise((resolve, reject) => {
      const check = (): void => {
        if (!stdout.includes(text)) return;
        child.stdout.off("data", check);
        resolve();
      };
      child.stdout.on("data", check);
      check();
      exit.then(() => reject(new Error(`${file} ended before it printed "${text}": ${stderr}`)), reject);
    });
  return { child, exit, printed };
}

/** Runs a program to its end, with `input` as all of its standard input. */
export function runProgram(
  file: string,
  { args, input, env }: { args?: string[]; input?: string; env?: NodeJS.ProcessEnv } = {},
): Promise<Exit> {
  const { child, exit } = startProgram(file, args, env);
  child.stdin.end(input);
  return exit;
}
