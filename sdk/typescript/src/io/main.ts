// The I/O thread. Requests, their time-outs and renewals run here, where the program's code cannot hold them up.

import { parentPort } from "node:worker_threads";

import { toFault } from "../error.js";
import { Leases } from "./leases.js";
import type { Opening, Request, Response } from "./protocol.js";
import { Transport } from "./transport.js";

function serve({ port, settings }: Opening): void {
  const transport = new Transport(settings);
  const leases = new Leases(transport);
  const waiting = new Map<number, AbortController>();

  function abortable(id: number, start: (signal: AbortSignal) => Promise<unknown>): Promise<unknown> {
    const controller = new AbortController();
    waiting.set(id, controller);
    return start(controller.signal).finally(() => waiting.delete(id));
  }

  async function perform(request: Request): Promise<unknown> {
    switch (request.do) {
      case "connect":
        return transport.connect();
      case "call":
        return transport.send(request.call);
      case "poll":
        return abortable(request.id, (signal) => transport.send(request.call, { signal }));
      case "pop":
        return abortable(request.id, (signal) => leases.pop(request.order, signal));
      case "close":
        return leases.flush();
    }
  }

  const respond = (response: Response) => port.postMessage(response);
  port.on("message", (request: Request) => {
    const { id } = request;
    if (request.do === "abort") return waiting.get(id)?.abort();
    perform(request).then((value) => respond({ id, value }), (error) => respond({ id, fault: toFault(error) }));
  });
  port.once("close", () => {
    leases.close();
    transport.close();
  });
}

parentPort?.on("message", serve);
