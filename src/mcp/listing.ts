// Which of a server's listed tools a model gets.
import type * as Sdk from "@modelcontextprotocol/client";
import { describe, isRecord } from "../internal.js";

/** Excludes tools that run only as MCP tasks, or that only the server's own user interface may call. */
export function isForModels({ execution, _meta }: Sdk.Tool): boolean {
  const visibility = (_meta?.ui as { visibility?: unknown } | null | undefined)?.visibility;
  const isVisible = !Array.isArray(visibility) || visibility.includes("model");
  return isVisible && execution?.taskSupport !== "required";
}

/** Takes malformed tools and fields out of a list before the client reads it, since that would refuse the whole list. */
export function mendList(
  message: Sdk.JSONRPCMessage,
  sdk: typeof Sdk,
  client: Sdk.Client,
  label: string,
): void {
  if (!("result" in message) || !Array.isArray(message.result.tools)) return;
  message.result.tools = message.result.tools.flatMap((listed: unknown) => {
    const tool = isRecord(listed) ? listed : {};
    const { name, inputSchema } = tool;
    const fits = (field: string, value: unknown) =>
      sdk.isSpecType.Tool({ name, inputSchema, [field]: value });
    if (!fits("name", name)) {
      console.warn(
        `The MCP server ${label} lists a malformed tool, ${describe(name)}, which is left out. A tool needs a name, and an inputSchema of type "object".`,
      );
      return [];
    }
    // Before the 2026 protocol, an output schema had to be of the same form as an input schema.
    if (client.getProtocolEra() !== "modern" && !fits("inputSchema", tool.outputSchema))
      delete tool.outputSchema;
    return Object.fromEntries(Object.entries(tool).filter(([field, value]) => fits(field, value)));
  });
}
