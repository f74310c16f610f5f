// A bare client: reads COUNT words of DB1 ten times a second and counts those that changed.
const NodeS7 = require("./node-red/node_modules/nodes7");

const [port, count] = process.argv.slice(2).map(Number);
const client = new NodeS7({ silent: true });
const names = Array.from({ length: count }, (_, n) => `DB1,WORD${2 * n}`);
const last = new Int32Array(count).fill(-1);
let changes = 0;

async function poll() {
  client.addItems(names);
  for (let due; ; ) {
    const values = await new Promise((resolve) => client.readAllItems((_, all) => resolve(all)));
    names.forEach((name, n) => {
      changes += values[name] !== last[n];
      last[n] = values[name];
    });
    console.log(`changes ${changes}`);
    due = Math.max((due ?? performance.now()) + 100, performance.now());
    await new Promise((resolve) => setTimeout(resolve, due - performance.now()));
  }
}

client.initiateConnection({ host: "127.0.0.1", port, rack: 0, slot: 1 }, poll);
