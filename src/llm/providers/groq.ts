import { compatible, takesImagesAndText } from "./compatible.js";
import type { Provider } from "./provider.js";

/** Groq checks what a model wrote, and answers 400 when that is bad. The request itself is good. */
const BAD_GENERATIONS = ["tool_use_failed", "json_validate_failed", "output_parse_failed"];

export const groq: Provider = {
  base: "https://api.groq.com/openai/v1",
  keyVariable: "GROQ_API_KEY",
  protocol: { ...compatible, lacksEmbeddings: true, takesFile: takesImagesAndText },
  classify({ code = "" }) {
    if (BAD_GENERATIONS.includes(code)) return { kind: "transient" };
    return code === "blocked_api_access" ? { kind: "quota" } : undefined;
  },
};
