// The I/O thread. Requests, their time-outs and renewals run here, where the program's code cannot hold them up.

import { parentPort } from "node:worker_threads";

import { toFault } from "../error.js";
import { Leases } from "./leases.js";
import type { Opening, Request, Response } from "./protocol.js";
import { Transport } from "./transport.js";

function serve({ port, settings }: Opening): void {
  const transport = new Transport(settings);
  const leases = new Leases(transport);
  const pops = new Map<number, AbortController>();

  async function perform(request: Request): Promise<unknown> {
    switch (request.do) {
      case "connect":
        return transport.connect();
      case "call":
        return transport.send(request.call);
      case "pop": {
        const controller = new AbortController();
        pops.set(request.id, controller);
        return leases.pop(request.order, controller.signal).finally(() => pops.delete(request.id));
      }
      case "close":
        return leases.flush();
    }
  }

  const respond = (response: Response) => port.postMessage(response);
  port.on("message", (request: Request) => {
    const { id } = request;
    if (request.do === "abort") return pops.get(id)?.abort();
    perform(request).then((value) => respond({ id, value }), (error) => respond({ id, fault: toFault(error) }));
  });
  port.once("close", () => {
    leases.close();
    transport.close();
  });
}

parentPort?.on("message", serve);
