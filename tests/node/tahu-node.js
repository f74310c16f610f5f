// An edge node on Eclipse Tahu's client, with one device, Oven, that obeys commands by name or by alias.
//
//   node tahu-node.js PORT GROUP NODE [DEFLATE|GZIP]
//
// It prints each command's metric as a line of JSON. It ends, and leaves its will, when standard input closes.
const [port, groupId, edgeNode, algorithm] = process.argv.slice(2);
const options = algorithm ? { compress: true, algorithm } : {};
const client = require("sparkplug-client").newClient({
  serverUrl: `mqtt://127.0.0.1:${port}`,
  groupId,
  edgeNode,
  clientId: `tahu-${groupId}-${edgeNode}`,
  username: "plant",
  password: "biscuit",
});
const metrics = [
  { name: "Setpoint", alias: 1, type: "Int32", value: 180 },
  { name: "Mode", type: "String", value: "bake" },
];
const payload = (metrics) => ({ timestamp: Date.now(), metrics });

function born() {
  client.publishNodeBirth(payload([{ name: "Node Control/Rebirth", type: "Boolean", value: false }]), options);
  client.publishDeviceBirth("Oven", payload(metrics), options);
}

client.on("birth", () => {
  born();
  client.subscribeTopic("nothing", { qos: 0 }, () => console.log("ready"));
});
client.on("ncmd", ({ metrics: [{ name, value }] }) => name === "Node Control/Rebirth" && value && born());
client.on("dcmd", (_device, { metrics: [command] }) => {
  const { name, value } = command;
  const alias = command.alias && Number(command.alias);
  console.log(JSON.stringify({ name, alias, value }));
  const metric = metrics.find((each) => (name ? each.name === name : each.alias === alias));
  metric.value = value;
  client.publishDeviceData("Oven", payload([command]), options);
});
process.stdin.on("end", () => process.exit()).resume();
