import { createHash } from "node:crypto";
import http from "node:http";
import type { Duplex } from "node:stream";
import tls from "node:tls";

import { splitAddress } from "../url.js";
import type { Call, Settings } from "./protocol.js";

/** Below the 75 s after which a node closes an idle connection, so that no request meets that. */
const IDLE_MS = 60_000;
/** Below the 10 s that a node waits for a new connection's first request. */
const HANDSHAKE_MS = 9000;

export interface Reply {
  status: number;
  text: string;
}

/** A try that had no whole answer. */
export class Unanswered extends Error {
  constructor(message: string, readonly mayHaveArrived: boolean, readonly why: "silent" | "broken" | "stranger") {
    super(message);
  }
}

class WrongKey extends Error {}

/** Gives a request its socket only once the node has shown the cluster's key. */
class PinnedAgent extends http.Agent {
  readonly #ca: string;
  readonly #context = tls.createSecureContext({ minVersion: "TLSv1.3", ca: [] });

  constructor(ca: string) {
    super({ keepAlive: true, timeout: IDLE_MS, maxFreeSockets: 32 });
    this.#ca = ca;
  }

  override createConnection(options: http.ClientRequestArgs, done: (error: Error | null, socket: Duplex) => void) {
    const socket = tls.connect({
      host: options.host ?? undefined,
      port: Number(options.port),
      servername: `k${this.#ca.slice(0, 16)}.fabriq`,
      secureContext: this.#context,
      // The pin below takes the place of a certificate authority.
      rejectUnauthorized: false,
    });
    const timer = setTimeout(() => socket.destroy(new Error("the handshake timed out")), HANDSHAKE_MS);
    const fail = (error: Error) => {
      clearTimeout(timer);
      done(error, socket);
    };
    socket.setNoDelay().on("error", fail).once("secureConnect", () => {
      if (fingerprint(socket) !== this.#ca) return void socket.destroy(new WrongKey());
      clearTimeout(timer);
      socket.off("error", fail);
      done(null, socket);
    });
    return undefined;
  }
}

function fingerprint(socket: tls.TLSSocket): string | undefined {
  try {
    const key = socket.getPeerX509Certificate()?.publicKey.export({ type: "spki", format: "der" });
    return key && createHash("sha256").update(key).digest("hex");
  } catch {
    return undefined;
  }
}

/** One client's connections to all nodes. */
export class Connections {
  readonly #agent: PinnedAgent;
  readonly #headers: http.OutgoingHttpHeaders;

  constructor({ url, name }: Settings) {
    this.#agent = new PinnedAgent(url.ca);
    this.#headers = {
      authorization: `Bearer ${url.credentials}`,
      "user-agent": name.toWellFormed().replace(/[^ -~]+/g, encodeURIComponent),
      "content-type": "application/json",
    };
  }

  /** Makes one try. It fails with `Unanswered`, also when the node is silent for `patienceMs`. */
  exchange(address: string, call: Call, patienceMs: number, signal?: AbortSignal): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const headers = { ...this.#headers, "content-length": Buffer.byteLength(call.body ?? "") };
      if (call.idempotencyKey) Object.assign(headers, { "idempotency-key": call.idempotencyKey });
      const { method, path } = call;
      const target = splitAddress(address);
      const request = http.request({ ...target, agent: this.#agent, method, path: `/v1/${path}`, headers });
      let mayHaveArrived = false;
      const finish = () => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", abort);
      };
      const fail = (problem: string, why: Unanswered["why"]) => {
        finish();
        request.destroy();
        reject(new Unanswered(`${address} ${problem}`, mayHaveArrived, why));
      };
      const broken = (error: NodeJS.ErrnoException) => {
        if (error instanceof WrongKey) fail("is a node of another cluster: its key is not the URL's ca", "stranger");
        else fail(`could not be reached (${error.code ?? error.message})`, "broken");
      };
      const abort = () => fail("was not waited for", "broken");
      const timer = setTimeout(fail, patienceMs, "did not answer", "silent");
      signal?.addEventListener("abort", abort);
      request.on("error", broken).once("socket", () => {
        mayHaveArrived = true;
      });
      request.once("response", (response) => {
        const chunks: Buffer[] = [];
        response.on("error", broken).on("data", (chunk: Buffer) => {
          chunks.push(chunk);
          timer.refresh();
        });
        response.once("end", () => {
          finish();
          resolve({ status: response.statusCode ?? 0, text: Buffer.concat(chunks).toString() });
        });
      });
      request.end(call.body);
    });
  }

  close(): void {
    this.#agent.destroy();
  }
}
