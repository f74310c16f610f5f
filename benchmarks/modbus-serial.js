// A bare client: reads registers 0 to COUNT ten times a second and counts those that changed.
const ModbusRTU = require("./node-red/node_modules/modbus-serial");

const [port, count] = process.argv.slice(2).map(Number);
const client = new ModbusRTU();
const last = new Int32Array(count).fill(-1);
let changes = 0;

async function poll() {
  await client.connectTCP("127.0.0.1", { port });
  client.setID(1);
  for (let due = performance.now(), cycle = 1; ; cycle++) {
    for (let first = 0; first < count; first += 125) {
      const { data } = await client.readHoldingRegisters(first, Math.min(125, count - first));
      data.forEach((value, n) => {
        changes += value !== last[first + n];
        last[first + n] = value;
      });
    }
    if (cycle % 10 === 0) console.log(`changes ${changes}`);
    due += 100;
    await new Promise((resolve) => setTimeout(resolve, due - performance.now()));
  }
}

poll();
