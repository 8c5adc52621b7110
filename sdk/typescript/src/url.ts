import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";

import { invalid } from "./error.js";

export interface ClusterUrl {
  /** `KEY:SECRET`. */
  credentials: string;
  addresses: string[];
  /** SHA-256 of the cluster's public key, in lower-case hexadecimal. */
  ca: string;
}

/** Errors never repeat the URL, since it holds a secret. */
export function parseUrl(url: string): ClusterUrl {
  const refuse = (problem: string) =>
    invalid(`the URL ${problem}; its form is fabriq://KEY:SECRET@host:port,host:port?ca=FINGERPRINT`);
  const rest = /^fabriq:\/\/(.*)$/s.exec(String(url).trim())?.[1];
  if (rest === undefined) throw refuse("does not start with fabriq://");
  const at = rest.lastIndexOf("@");
  if (at < 0) throw refuse("has no access key");
  const credentials = rest.slice(0, at);
  if (!credentials.includes(":")) throw refuse("has no secret");
  if (/[^!-~]/.test(credentials)) throw refuse("has a character that no key or secret has");
  const [hosts = "", query = ""] = rest.slice(at + 1).split("?");
  const addresses = hosts.replace(/\/+$/, "").split(",").map((address) => address.trim());
  if (!addresses.every(splitAddress)) throw refuse("has an address that is not host:port");
  const ca = new URLSearchParams(query).get("ca");
  if (ca === null) throw refuse("has no ca fingerprint");
  if (!/^[0-9a-f]{64}$/i.test(ca)) throw refuse("has a ca that is not 64 hexadecimal digits");
  return { credentials, addresses: [...new Set(addresses)], ca: ca.toLowerCase() };
}

export function splitAddress(address: string): { host: string; port: number } | undefined {
  const [, ipv6, name, digits] = /^(?:\[([\w:.%-]+)\]|([\w.-]+)):(\d+)$/.exec(address) ?? [];
  const host = ipv6 ?? name;
  const port = Number(digits);
  return host !== undefined && port > 0 && port < 65_536 ? { host, port } : undefined;
}

/** The URL from the environment, or else that of `fabriq dev`. */
export async function defaultUrl(): Promise<string> {
  const { FABRIQ_URL, FABRIQ_URL_FILE, XDG_DATA_HOME } = process.env;
  if (FABRIQ_URL) return FABRIQ_URL;
  if (FABRIQ_URL_FILE) {
    return readFile(FABRIQ_URL_FILE, "utf8").catch((error: NodeJS.ErrnoException) => {
      throw invalid(`the file that FABRIQ_URL_FILE names cannot be read (${error.code})`);
    });
  }
  const path = join(XDG_DATA_HOME || join(homedir(), ".local", "share"), "fabriq", "dev", "dev.json");
  try {
    return (JSON.parse(await readFile(path, "utf8")) as { url: string }).url;
  } catch {
    throw invalid("there is no URL: pass one, set FABRIQ_URL or FABRIQ_URL_FILE, or run `fabriq dev`");
  }
}
