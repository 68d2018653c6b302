#!/usr/bin/env node
// Run this with: qctl work mail --persistent -- node child.mjs
import { writeFileSync } from "node:fs";
import { createInterface } from "node:readline";

// QCTL_ID is set only for a command that runs once for each message.
if ("QCTL_ID" in process.env) throw new Error("run this program with --persistent");

// The loop ends when the worker closes stdin.
for await (const line of createInterface({ input: process.stdin })) {
  const { id, payload } = JSON.parse(line);
  let answer;
  try {
    if (!payload.to) throw new Error("no address");
    console.log("sending to", payload.to);
    answer = { status: "ok", result: "sent" };
  } catch (error) {
    answer = { status: "retry", reason: error.stack };
  }
  writeFileSync(3, JSON.stringify({ id, ...answer }) + "\n");
}
