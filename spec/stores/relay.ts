import { once } from "node:events";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";

/** A way to a server, with a network's faults. New connections go to `target`. */
export async function startRelay(target: number) {
  const sockets = new Set<Socket>();
  let isCut = false;
  const server = createServer((near) => {
    if (isCut) return void near.destroy();
    const far = connect(relay.target, "127.0.0.1");
    for (const socket of [near, far]) sockets.add(socket.unref().on("error", () => undefined));
    near.on("close", () => far.destroy());
    near.pipe(far).pipe(near);
  }).listen(0, "127.0.0.1");
  await once(server.unref(), "listening");
  const relay = {
    target,
    port: (server.address() as AddressInfo).port,
    cut: () => ((isCut = true), sockets.forEach((socket) => socket.destroy())),
    mend: () => (isCut = false),
    /** The open connections carry nothing more, and neither end is told. */
    silence: () => sockets.forEach((socket) => socket.unpipe().resume()),
  };
  return relay;
}
