// Runs BullMQ for the benchmarks: node bullmq.mjs PORT TASK ARGUMENT...
// The tasks `consume` and `recover` time themselves, and print the seconds.
import { createReadStream } from "node:fs";
import { createInterface } from "node:readline";
import { Queue, Worker } from "bullmq";
import Redis from "ioredis";

const [port, task, ...parameters] = process.argv.slice(2);
const connection = new Redis(Number(port), "127.0.0.1", { maxRetriesPerRequest: null });
const queue = new Queue("jobs", { connection });

async function timed(work) {
  const began = performance.now();
  await work();
  console.log((performance.now() - began) / 1000);
}

const tasks = {
  async publish(path) {
    let batch = [];
    for await (const line of createInterface({ input: createReadStream(path) })) {
      const data = JSON.parse(line);
      batch.push({ name: "job", data, opts: { jobId: data.id } });
      if (batch.length === 1000) {
        await queue.addBulk(batch);
        batch = [];
      }
    }
    await queue.addBulk(batch);
  },

  async consume(count, concurrency) {
    const options = { connection, concurrency: Number(concurrency), autorun: false };
    const worker = new Worker("jobs", async () => {}, { ...options, removeOnComplete: { count: 0 } });
    await worker.waitUntilReady();
    let left = Number(count);
    await timed(() => new Promise((done) => worker.on("completed", () => --left || done()).run()));
  },

  // Dead workers leave active jobs that have no lock. BullMQ's first check marks such jobs as
  // stalled, and its second check requeues them. Only the second check is timed.
  async recover(count) {
    const worker = new Worker("jobs", async () => {}, { connection, autorun: false });
    await connection.rename("bull:jobs:wait", "bull:jobs:active");
    await worker.moveStalledJobsToWait();
    await connection.del("bull:jobs:stalled-check");
    await timed(() => worker.moveStalledJobsToWait());
    if ((await queue.getWaitingCount()) !== Number(count)) throw new Error("not all were recovered");
  },
};

await tasks[task](...parameters);
process.exit(0);
