// Runs BullMQ for real_workers.py: node bullmq_peer.cjs TASK ARGUMENT...
const { once } = require("node:events");
const { ARGUMENTS, step, stream } = require("./steps.cjs");
const { FlowProducer, Queue, Worker } = require(process.env.PEER_BULLMQ ?? "bullmq");

const { PEER_PREFIX: prefix, PEER_URL: url } = process.env;
const options = { prefix, connection: { host: new URL(url).hostname, port: +new URL(url).port } };
const OPTIONS_BY_JOB_NAME = { later: { delay: 3600_000 }, urgent: { priority: 5 } };

const job = (name, more) => ({
  name: "steps.step",
  queueName: "mail",
  data: { name, arguments: ARGUMENTS },
  opts: { jobId: `${name}`.replace(/^\d/, "n$&"), ...OPTIONS_BY_JOB_NAME[name], ...more },
});

const tasks = {
  async publish(...names) {
    const queue = new Queue("mail", options);
    await queue.addBulk(names.map((name) => job(name)));
    await queue.close();
  },
  async flow(parent, ...children) {
    await tasks.publish();
    const producer = new FlowProducer(options);
    const [ignored, ...awaited] = children;
    children = [job(ignored, { ignoreDependencyOnFailure: true }), ...awaited.map((n) => job(n))];
    await producer.add({ ...job(parent), children });
    await producer.close();
  },
  // Each job is the child of the job before it, and fails its parent if it fails.
  async chain(...names) {
    await tasks.publish();
    const producer = new FlowProducer(options);
    const jobs = names.map((name) => job(name, { failParentOnFailure: true }));
    await producer.add(jobs.reduceRight((child, parent) => ({ ...parent, children: [child] })));
    await producer.close();
  },
  async stream() {
    const queue = new Queue("mail", options);
    await stream((name) => queue.addBulk([job(name)]));
  },
  async queue(method) {
    const queue = new Queue("mail", options);
    await queue[method]();
    await queue.close();
  },
  async work() {
    new Worker("mail", step, { ...options, name: `w${process.pid}`, skipStalledCheck: true });
  },
  // Publishes and takes `count` jobs, and then exits as a crashed worker would.
  async abandon(count) {
    await tasks.publish(...Array(+count).keys());
    const worker = new Worker("mail", null, { ...options, skipStalledCheck: true });
    while (await worker.getNextJob("token", { block: false }));
    process.exit();
  },
  // Runs BullMQ's own recovery, once a line arrives on stdin.
  async recover() {
    const worker = new Worker("mail", null, { ...options, stalledInterval: 1 });
    await worker.waitUntilReady();
    console.log("ready");
    await once(process.stdin, "data");
    await worker.startStalledCheckTimer();
    await once(process.stdin, "end");
    process.exit();
  },
};

tasks[process.argv[2]](...process.argv.slice(3));
