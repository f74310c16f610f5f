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
const instance = (templateRef, metrics) => ({ type: "Template", value: { templateRef, version: "v2", isDefinition: false, metrics } });
const tuning = { name: "Tuning", ...instance("Pid", [{ name: "gain", alias: 3, type: "Float", value: 0.5 }, { name: "reset", type: "Int32", value: 30 }]) };
const metrics = [
  { name: "Setpoint", alias: 1, type: "Int32", value: 180 },
  { name: "Mode", type: "String", value: "bake" },
  { name: "Fan", alias: 2, ...instance("Motor", [{ name: "rpm", type: "Int32", value: 900 }, tuning]) },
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
// Sets a metric, or the members of it that the command has. Gives the command as it was understood.
function obey(among, { name, value, ...rest }) {
  const alias = rest.alias && Number(rest.alias);
  const metric = among.find((each) => (name ? each.name === name : each.alias === alias));
  if (rest.type !== "Template") return { name, alias, value: (metric.value = value) };
  return { name, alias, value: { ...value, metrics: value.metrics.map((each) => obey(metric.value.metrics, each)) } };
}
client.on("dcmd", (_device, { metrics: [command] }) => {
  console.log(JSON.stringify(obey(metrics, command)));
  client.publishDeviceData("Oven", payload([command]), options);
});
process.stdin.on("end", () => process.exit()).resume();
