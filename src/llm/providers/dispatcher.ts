import type { Dispatcher } from "undici";
import { messageOf, UsageError } from "../../internal.js";
import { environment, flagOf, type ModelUrl } from "../url.js";

/** Which certificates a model accepts. */
interface Trust {
  verifies: boolean;
  /** The parameters `ca_file` and `ca_path`, where given. */
  ownCas: [setting: string, path: string][];
  /** Files that add to Node's own CAs. */
  systemFiles: string[];
}

/** Node's `fetch` gives up by itself after this long without a byte. */
const FETCH_TIMEOUT_MS = 300_000;
const USUAL_TRUST: Trust = { verifies: true, ownCas: [], systemFiles: [] };

export function trustOf(url: ModelUrl): Trust {
  const { SSL_CERT_FILE, NODE_EXTRA_CA_CERTS } = environment();
  const [verify = true, insecure = false] = [flagOf(url, "verify"), flagOf(url, "insecure")];
  return {
    verifies: verify && !insecure,
    ownCas: [...url.searchParams].filter(([name, path]) => /^ca_(file|path)$/.test(name) && path !== ""),
    // Naming any CA makes Node forget the extra ones, so they are named again.
    systemFiles: SSL_CERT_FILE ? [SSL_CERT_FILE, ...(NODE_EXTRA_CA_CERTS ? [NODE_EXTRA_CA_CERTS] : [])] : [],
  };
}

type Undici = typeof import("undici");

/** Copies of each global dispatcher, by TLS settings. Models share them, so that no model leaks its own connections. */
const copies = new WeakMap<Dispatcher, Map<string, Dispatcher | undefined>>();

/** An undici dispatcher, if a long timeout or TLS settings need one. It keeps any proxy of the global dispatcher. */
export async function dispatcherFor(base: URL, timeoutMs: number, trust = USUAL_TRUST) {
  const isSecure = base.protocol === "https:";
  const isOwnTrust = isSecure && (!trust.verifies || trust.ownCas.length > 0);
  const hasTls = isOwnTrust || (isSecure && trust.systemFiles.length > 0);
  if (!hasTls && timeoutMs <= FETCH_TIMEOUT_MS) return undefined;
  if ((globalThis as { navigator?: { userAgent?: string } }).navigator?.userAgent === "Cloudflare-Workers") {
    if (isOwnTrust) throw new UsageError("ca_file, ca_path and insecure do not work in Cloudflare Workers.");
    return undefined;
  }

  const undici = await import("undici");
  const ca = hasTls && trust.verifies ? await authoritiesOf(trust) : undefined;
  const withTrust = (global: Dispatcher): Dispatcher => {
    const made = copies.get(global) ?? new Map<string, Dispatcher | undefined>();
    const settings = ca ?? "insecure";
    if (!made.has(settings)) {
      const secureContext = process.getBuiltinModule("node:tls").createSecureContext({ ca });
      const tls = { secureContext, rejectUnauthorized: trust.verifies };
      copies.set(global, made.set(settings, copyOf(global, tls, undici)));
    }
    const copy = made.get(settings);
    if (copy !== undefined || !isOwnTrust) return copy ?? global;
    throw new UsageError(
      "ca_file, ca_path and insecure cannot be added to this program's global dispatcher. Set them on that dispatcher, and take them out of the URL.",
    );
  };
  const dispatch: Dispatcher["dispatch"] = (request, handler) => {
    const global = undici.getGlobalDispatcher();
    const unlimited = { ...request, headersTimeout: 0, bodyTimeout: 0 };
    return (hasTls ? withTrust(global) : global).dispatch(unlimited, handler);
  };
  return { dispatch } as object;
}

/**
 * Copies `global`, with its proxy, and changes its TLS options. undici has no getters for these, so its private fields
 * are read by name. Returns `undefined` for an unknown kind of dispatcher.
 */
function copyOf(global: Dispatcher, tls: object, undici: Undici): Dispatcher | undefined {
  const field = (owner: object, name: string): object | undefined => {
    const key = Object.getOwnPropertySymbols(owner).find(({ description }) => description === name);
    return key && (Reflect.get(owner, key) as object | undefined);
  };
  const agent = field(global, "https proxy agent") ?? global;
  const { uri } = (field(agent, "proxy agent options") ?? {}) as { uri?: string };
  if (uri === undefined) {
    const options = field(agent, "options") as { connect?: object } | undefined;
    const isDirect =
      options !== undefined && field(agent, "factory") && typeof options.connect !== "function";
    return isDirect ? new undici.Agent({ connect: { ...options.connect, ...tls } }) : undefined;
  }
  const proxy = {
    headers: field(agent, "proxy headers") as Record<string, string>,
    proxyTls: field(agent, "proxy tls settings"),
    requestTls: { ...field(agent, "request tls settings"), ...tls },
  };
  return agent === global
    ? new undici.ProxyAgent({ ...proxy, uri })
    : new undici.EnvHttpProxyAgent({ ...proxy, httpsProxy: uri, connect: tls });
}

/** The URL's CAs are the only ones trusted. The environment's add to the usual ones. */
async function authoritiesOf({ ownCas, systemFiles }: Trust): Promise<string | undefined> {
  const own = await Promise.all(ownCas.map(([setting, path]) => certificatesIn(setting, [path])));
  if (own.length > 0) return own.join("\n");
  if (systemFiles.length === 0) return undefined;
  const { rootCertificates } = process.getBuiltinModule("node:tls");
  return [...rootCertificates, await certificatesIn("SSL_CERT_FILE", systemFiles)].join("\n");
}

async function certificatesIn(setting: string, paths: string[]): Promise<string> {
  const { readdir, readFile, stat } = process.getBuiltinModule("node:fs/promises");
  const read = async (path: string): Promise<string> => {
    if (!(await stat(path)).isDirectory()) return readFile(path, "utf8");
    const names = (await readdir(path)).filter((name) => /\.(pem|crt|cer|\d+)$/i.test(name));
    return (await Promise.all(names.map((name) => readFile(`${path}/${name}`, "utf8")))).join("\n");
  };
  const texts = await Promise.all([...new Set(paths)].map(read)).catch((error: unknown) => {
    throw new UsageError(`${setting} cannot be read: ${messageOf(error)}`);
  });
  const found = texts.join("\n").match(/-----BEGIN [A-Z ]*CERTIFICATE-----[^-]+-----END [A-Z ]+-----/g);
  if (found === null)
    throw new UsageError(`${setting} holds no certificate in PEM form: ${paths.join(", ")}`);
  return found.join("\n");
}
