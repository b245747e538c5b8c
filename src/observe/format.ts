/** A duration in the unit that reads best, such as `0.25 ms`, `1.4 s` or `2 min 5 s`. */
export function formatDuration(ms: number): string {
  if (ms < 999.5) return `${Number(ms.toFixed(ms < 1 ? 2 : ms < 10 ? 1 : 0))} ms`;
  if (ms < 59_950) return `${Number((ms / 1000).toFixed(1))} s`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (hours === 0) return `${minutes} min ${seconds % 60} s`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

export function formatTime(time: number | Date): string {
  return `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

export function formatCount(count: number): string {
  return count.toLocaleString("en-US");
}

/** A count with its noun: `1 retry`, `2 retries`. */
export function counted(count: number, one: string, many = `${one}s`): string {
  return `${formatCount(count)} ${count === 1 ? one : many}`;
}

export function clip(text: string, length: number): string {
  // Builds a new string, since a slice would keep the whole of a long text in memory.
  return text.length <= length ? text : [...Array.from(text.slice(0, length)).slice(0, -1), "…"].join("");
}

/** Cuts a name in its middle, since names that begin alike differ at the end. */
export function clipName(name: string, length: number): string {
  const characters = Array.from(oneLine(name));
  if (characters.length > length) characters.splice(length / 2, characters.length - length + 1, "…");
  return characters.join("");
}

/** Escapes control characters, so that a name or message cannot forge a log line or control the terminal. */
export function oneLine(text: string): string {
  return text.replace(/[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu, (character) =>
    character === "\n" ? "\\n" : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}
