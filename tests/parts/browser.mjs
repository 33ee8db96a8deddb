// Headless Chromium, which talks to nobody but the page it is given.

import { chromium } from "playwright-core";

export function launch() {
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--no-proxy-server"];
  return chromium.launch({ executablePath: "/usr/bin/chromium", args });
}
