// The job that the Node.js workers run. steps.py describes it.
const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");

const folder = process.env.PEER_FOLDER;

exports.ARGUMENTS = ["9007199254740993", [], {}];

exports.step = async ({ data }) => {
  const { name } = data;
  const note = (event) => fs.appendFileSync(`${folder}/history`, `${event} ${name} ${process.pid}\n`);
  fs.appendFileSync(`${folder}/arguments-${name}`, `${JSON.stringify(data.arguments)}\n`);
  note("start");
  while (fs.existsSync(`${folder}/hold-${name}`)) await sleep(20);
  if (fs.existsSync(`${folder}/fail-${name}`)) throw new Error("told to fail");
  note("done");
};

exports.stream = async (publish) => {
  for (let number = 0; ; number++) await Promise.all([publish(`s${number}`), sleep(50)]);
};
