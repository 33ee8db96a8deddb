// Checks the status page in a browser, for tests/product/page.rs. Usage: page.mjs URL life|outage|fleet.
// It prints "ready for ..." when the test should make its next change, and "done" at the end.

import assert from "node:assert/strict";
import axe from "axe-core";
import { launch } from "./browser.mjs";

const [url, scenario] = process.argv.slice(2);
const browser = await launch();
const context = await browser.newContext({ httpCredentials: { username: "", password: "0123456789abcdef" } });
const page = await context.newPage();
page.setDefaultTimeout(50_000);
const problems = [];
page.on("pageerror", (error) => problems.push(error));
page.on("dialog", (dialog) => problems.push(dialog.message()));
page.on("console", (message) => message.text().includes("Content Security Policy") && problems.push(message.text()));
page.on(
  "request",
  (request) => request.url().startsWith(url) || request.url().startsWith("data:") || problems.push(request.url()),
);

const texts = (selector) => page.locator(selector).allTextContents();
const until = (selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
const untilRows = (count) => page.waitForFunction((count) => document.querySelectorAll(".row").length === count, count);

const untilTab = (tab, title, icon) =>
  tab.waitForFunction(
    ([title, icon]) =>
      document.title.startsWith(title) &&
      decodeURIComponent(document.querySelector("link[rel=icon]").href).includes(`<title>${icon}<`),
    [title, icon],
  );

/** Saves a picture if SKILLWATCH_SCREENSHOTS names a folder, for a person to look at. */
async function photograph(name, fullPage = true) {
  const folder = process.env.SKILLWATCH_SCREENSHOTS;
  if (folder) await page.screenshot({ path: `${folder}/${name}.png`, fullPage });
}

/** Headless Chromium hides no tab, so this one is told that it is hidden. */
async function openInBackground() {
  const tab = await context.newPage();
  tab.setDefaultTimeout(50_000);
  tab.on("request", (request) => request.url().endsWith("/events") && problems.push("a hidden tab holds a stream"));
  await tab.addInitScript(() => Object.defineProperty(document, "hidden", { value: true }));
  await tab.goto(url);
  return tab;
}

async function checkAccessibilityInEveryLayout(name) {
  await page.evaluate(axe.source);
  for (const [colorScheme, width] of [
    ["light", 1200],
    ["dark", 360],
    ["light", 360],
    ["dark", 1200],
  ]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    await photograph(`${name}-${colorScheme}-${width}`);
    const { violations } = await page.evaluate(() => window.axe.run());
    assert.deepEqual(
      violations.map(({ id, nodes }) => `${id}: ${nodes[0].html}`),
      [],
      `${colorScheme} at ${width}`,
    );
    assert.ok(
      await page.evaluate(() => document.documentElement.scrollWidth <= window.innerWidth),
      `too wide at ${width}`,
    );
  }
}

async function life() {
  const odd = "crm/<img src=x>&?#";
  await until("h1", "All 4 skills are normal");
  assert.deepEqual(await texts(".row .seen"), Array(4).fill("returned data"));
  assert.deepEqual(await texts(".coverage a"), ["4 returned data"]);
  await page.locator(".row .strip rect.normal").first().waitFor();
  const background = await openInBackground();
  await untilTab(background, "All 4 skills are normal", "normal");
  await page.getByRole("link", { name: "orders" }).focus();
  console.log("ready for faults");
  await until("h1", "1 skill is faulty, 1 degraded");
  assert.deepEqual(await texts(".attention .name"), ["stock", odd]);
  await untilTab(background, "1 skill is faulty", "faulty");
  assert.match((await texts(".why"))[0], /auth: HTTP 401.*<script>alert\(1\)<\/script> expired/);
  assert.deepEqual(await texts(":focus"), ["orders"]);
  await checkAccessibilityInEveryLayout("overview");

  await page.getByRole("link", { name: "1 faulty" }).click();
  await untilRows(1);
  await page.goBack();
  await page.getByRole("link", { name: "4 returned data" }).click();
  await until(".coverage [aria-current=true]", "4 returned data");
  await untilRows(4);
  await page.goBack();
  await page.getByLabel("Grouping").selectOption("tag");
  assert.deepEqual(await texts(".fold"), ["No tag", "sales"]);

  await page.keyboard.press("/");
  await page.keyboard.type("SALES img");
  await untilRows(1);
  while ((await texts(":focus"))[0] !== odd) await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await until(".command code", `skillwatch accept '${odd}'`);
  assert.deepEqual([await texts(".before del"), await texts(".after ins")], [["boolean"], ["string"]]);
  assert.equal(await page.locator(".factor").count(), 3);
  assert.deepEqual(await texts(".drift h2"), ["What changed", "Do callers break?", "What to do"]);
  await until(".drift p", "Yes, they can. A caller that relies on what changed may fail");
  await checkAccessibilityInEveryLayout("drift");
  await page.goBack();
  await until(":focus", odd);

  await page.goto(`${url}#/?skill=stock`);
  await until("td", "ongoing");
  for (const [label, since] of [
    ["Hour", "1h"],
    ["Week", "7d"],
    ["30 days", "30d"],
  ]) {
    const asked = page.waitForResponse((response) => response.url().includes(`since=${since}`) && response.ok());
    await page.getByRole("link", { name: label }).click();
    await asked;
  }
  await page.locator("path.line[d^=M]").nth(3).waitFor({ state: "attached" });
  await page
    .locator("section", { hasText: "Recent failures" })
    .locator("td", { hasText: "HTTP 401" })
    .first()
    .waitFor();

  await page.route("**/history?*", (route) => route.abort());
  await page.getByRole("link", { name: "Day", exact: true }).click();
  await until(".notice", "Its history did not load");
  assert.equal(await page.locator(".strip").count(), 0);
  await page.unrouteAll();

  console.log("ready for a freeze");
  await until("[role=alert]", "The daemon does not answer");
  await untilTab(page, "Contact lost", "lost");
  await untilTab(background, "Contact lost", "lost");
  assert.deepEqual(await texts(".title .badge"), ["was faulty"]);
  await page.getByRole("link", { name: "All skills" }).click();
  await until("h1", "Contact lost: no status is known");
  assert.deepEqual(await texts(".tile strong"), Array(5).fill("–"));
  assert.deepEqual((await texts(".row .badge")).sort(), ["was degraded", "was faulty", "was normal", "was normal"]);
  await photograph("lost");
  await page.goBack();
  console.log("ready for a restart");
  await until(".title .badge", "normal");
  assert.deepEqual(await texts("[role=alert]"), [""]);
  await untilTab(background, "1 skill is degraded", "degraded");
}

/** Three servers of 30 skills. Skill 29 of each is broken, and on the first so are 20 to 28. */
async function outage() {
  await until("h1", "All 90 skills are normal");
  assert.equal(await page.locator(".group:has(.fold) .row").count(), 0);
  console.log("ready for faults");
  await until("h1", "12 skills are faulty");
  await until(".attention > header", "12 skills, 3 causes");
  console.log("ready for reports");
  await until(".row .impact", "5 of 5 calls failed, 7 avoided, 2 failed over");
  await until(".saved", "9 calls saved from failure");
  await until(".panels td", "chat-<b>1");
  assert.deepEqual(await texts(".faulty .name"), ["shop-29", "crm-20", "crm-21", "wiki-29"]);
  await page.setViewportSize({ width: 360, height: 640 });
  await photograph("first-screen", false);
  const last = await page.getByRole("link", { name: "wiki-29" }).boundingBox();
  assert.ok(last.y + last.height < 640, `the last cause is at ${last.y}`);
  await checkAccessibilityInEveryLayout("outage");

  for (const name of ["shop-29", "wiki-29"]) {
    const shown = page.locator(".row", { hasText: name }).locator(".badge, .name, .seen, .why b, .impact");
    await page.getByLabel("Search").fill((await shown.allTextContents()).join(" "));
    await untilRows(1);
    assert.deepEqual(await texts(".name"), [name]);
    await page.getByLabel("Search").fill("");
  }
  await page.getByLabel("Search").fill("normal wiki-07");
  await untilRows(1);
  await page.getByLabel("Search").fill("");

  await page.getByRole("link", { name: "Week" }).click();
  await until(".tabs [aria-current]", "Week");
  await page.locator(".fold").last().focus();
  await page.keyboard.press("Enter");
  await page.locator(".group:has(.fold) .row").first().waitFor();
  for (const goBack of [() => page.goBack(), () => page.getByRole("link", { name: "All skills" }).click()]) {
    const link = page.locator(".name").last();
    await link.focus();
    // Rows above it may come and go, so its place is measured on the screen.
    const place = () =>
      page.evaluate(() => [
        location.hash,
        document.activeElement.getBoundingClientRect().top,
        document.activeElement.textContent,
      ]);
    const left = await place();
    assert.ok((await page.evaluate(() => scrollY)) > 500);
    await page.keyboard.press("Enter");
    await until("h2", "About");
    await goBack();
    await until(".name:focus", left[2]);
    const [hash, top] = await place();
    assert.equal(hash, left[0]);
    assert.ok(Math.abs(top - left[1]) <= 1, `it was at ${left[1]}, and is at ${top}`);
  }

  await page.getByLabel("A request to try").fill("where is my parcel");
  await page.keyboard.press("Enter");
  await until(".found li", "shop-03");
  await until(".panels", "None in the last 30 days");
  await until(".panels", "90 of 90 skills are really checked");

  await page.getByRole("link", { name: "crm-20" }).click();
  await until(".pair", "also affects 9 other skills");
  await until(".onset .good", "It passed");
  await until(".onset .bad", "key expired");
  await checkAccessibilityInEveryLayout("faulty");
  console.log("ready for another error");
  await until(".notice", "key revoked");
  assert.match((await texts(".onset .bad"))[0], /key expired/);

  console.log("ready for another token");
  await until("[role=alert]", "sign in again");
  await untilTab(page, "Sign in again", "lost");
  await checkAccessibilityInEveryLayout("sign-in");
  await page.getByLabel("Token").fill("wrong");
  await page.keyboard.press("Enter");
  await until("[role=alert]", "That token was refused");
  await page.getByLabel("Token").fill("fedcba9876543210");
  await page.keyboard.press("Enter");
  await untilTab(page, "crm-20: faulty", "faulty");
  await page.getByRole("link", { name: "Hour" }).click();
  await until("td", "ongoing");
}

async function fleet() {
  await until("h1", "1 skill is faulty");
  assert.equal((await texts(".name"))[0], "zebra");
  assert.equal(await page.locator(".row").count(), 1);
  await until(".panels", "1 of 10,000 skills are really checked");
  await until(".gaps li", /9,999 with no way to call them.*Add call/);
  await photograph("fleet");
  await page.locator(".fold").click();
  await untilRows(61);
  await page.getByRole("button", { name: "Show more" }).click();
  await untilRows(121);
  await page.getByLabel("Grouping").selectOption("tag");
  await until("button", "38 groups left");
  await page.getByLabel("Search").fill("s9876");
  await untilRows(1);
}

await page.goto(url);
await { life, outage, fleet }[scenario]();
assert.deepEqual(problems, []);
await browser.close();
console.log("done");
