// Finds the credentials with which reports count on a daemon's private NATS server.
//
// The daemon writes them to a file in its `state_dir`, and encodes the path of that folder in the server's name. The
// password must never be sent to any server but that one.

import { readFile, stat } from "node:fs/promises";
import { join } from "node:path";

const MAX_FILE_BYTES = 4096;

/**
 * The path of the file with the credentials, if this is the name of a private server.
 * @param {unknown} serverName
 */
export function loginFileOf(serverName) {
  const hex = /^skillwatch-((?:[0-9a-f]{2})+)$/.exec(String(serverName))?.[1];
  return hex && join(Buffer.from(hex, "hex").toString(), "router.url");
}

/**
 * The credentials in `file`, if this user may read it and they are for the server on `port`.
 * @param {string} file
 * @param {string} port
 */
export async function readLogin(file, port) {
  try {
    const found = await stat(file);
    if (!found.isFile() || found.size > MAX_FILE_BYTES) return undefined;
    const login = new URL((await readFile(file, "utf8")).trim());
    // A server on another port could name that folder in order to be sent the password.
    return login.port === port ? credentialsIn(login) : undefined;
  } catch {
    return undefined;
  }
}

/**
 * The user and password in a URL, or its token, as options of nats.js.
 * @param {URL} url
 */
export function credentialsIn(url) {
  const [user, pass] = [decodeURIComponent(url.username), decodeURIComponent(url.password)];
  if (!user) return undefined;
  return pass ? { user, pass } : { token: user };
}
