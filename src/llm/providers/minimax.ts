import { parsedIfJson } from "../messages.js";
import { compatible, takesImagesAndText } from "./compatible.js";
import { throwIfFailure } from "./compatible-replies.js";
import type { Provider, Send } from "./provider.js";

const TRANSIENT = ["1000", "1001", "1002", "1013", "1024", "1033", "1039", "1041", "2045"];
const QUOTA = ["1008", "2056", "2067"];
/** These models answer as if an image were not there. */
const TEXT_ONLY = /^minimax-m[12]\b/i;

/** A failure comes as JSON with the status 200, even in place of a stream, where the package would find nothing. */
function intercept(send: Send): Send {
  return async (address, init) => {
    const response = await send(address, init);
    if (!response.ok || !response.headers.get("content-type")?.includes("json")) return response;
    throwIfFailure(parsedIfJson(await response.clone().text()));
    return response;
  };
}

export const minimax: Provider = {
  base: "https://api.minimaxi.com/v1",
  keyVariable: "MINIMAX_API_KEY",
  protocol: {
    ...compatible,
    lacksEmbeddings: true,
    jsonMode: () => "off",
    takesFile: (mediaType, isUrl, model) =>
      takesImagesAndText(mediaType, isUrl) && !(mediaType.startsWith("image/") && TEXT_ONLY.test(model)),
    intercept,
  },
  classify({ code = "", message, error }) {
    if (/context window exceeds limit/i.test(message)) return { kind: "context-overflow" };
    if (error.status_msg === undefined || code === "0") return undefined;
    return { kind: QUOTA.includes(code) ? "quota" : TRANSIENT.includes(code) ? "transient" : "permanent" };
  },
};
