import { compatible, takesImagesAndText } from "./compatible.js";
import type { Provider } from "./provider.js";

const TRANSIENT = ["1000", "1001", "1002", "1013", "1024", "1033", "1039", "1041", "2045"];
const QUOTA = ["1008", "2056", "2067"];
/** These models answer as if an image were not there. */
const TEXT_ONLY = /^minimax-m[12]\b/i;

export const minimax: Provider = {
  base: "https://api.minimaxi.com/v1",
  keyVariable: "MINIMAX_API_KEY",
  protocol: {
    ...compatible,
    lacksEmbeddings: true,
    jsonMode: () => "off",
    takesFile: (mediaType, isUrl, model) =>
      takesImagesAndText(mediaType, isUrl) && !(mediaType.startsWith("image/") && TEXT_ONLY.test(model)),
  },
  classify({ code = "", message, error }) {
    if (/context window exceeds limit/i.test(message)) return { kind: "context-overflow" };
    if (error.status_msg === undefined || code === "0") return undefined;
    return { kind: QUOTA.includes(code) ? "quota" : TRANSIENT.includes(code) ? "transient" : "permanent" };
  },
};
