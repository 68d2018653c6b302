// Runs classic Bull for real_workers.py: node bull_peer.cjs TASK ARGUMENT...
const Queue = require("bull");
const { ARGUMENTS, step, stream } = require("./steps.cjs");

const options = { prefix: process.env.PEER_PREFIX };
const queue = new Queue("mail", process.env.PEER_URL, options);

const add = (name) =>
  queue.add("step", { name, arguments: ARGUMENTS }, { jobId: name, delay: name === "later" ? 3600_000 : 0 });

const tasks = {
  async publish(...names) {
    for (const name of names) await add(name);
    await queue.close();
  },
  stream: () => stream(add),
  work() {
    queue.moveUnlockedJobsToWait = async () => {}; // turns off Bull's own recovery
    queue.process("step", step);
  },
};

tasks[process.argv[2]](...process.argv.slice(3));
